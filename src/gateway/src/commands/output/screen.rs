//! Turns bytes that others wrote into text that a terminal only shows.

const REPLACED: char = char::REPLACEMENT_CHARACTER;

/// The character, unless a terminal would take it for an order.
pub(super) fn harmless(character: char) -> char {
    match character {
        '\t' | '\n' | '\r' => character,
        // These reorder the rest of the line.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => REPLACED,
        _ if character.is_control() => REPLACED,
        _ => character,
    }
}

/// Takes a stream in pieces, which may end within a character.
#[derive(Default)]
pub(super) struct Screen {
    /// At most three bytes.
    unfinished: Vec<u8>,
    is_mid_line: bool,
    pub(super) has_replaced: bool,
}

impl Screen {
    pub(super) fn show(&mut self, piece: &[u8]) -> String {
        let bytes = [&std::mem::take(&mut self.unfinished), piece].concat();
        let (mut text, mut chunks) = (String::new(), bytes.utf8_chunks().peekable());
        while let Some(chunk) = chunks.next() {
            text.extend(chunk.valid().chars().map(harmless));
            self.has_replaced |= !text.ends_with(chunk.valid());
            if chunks.peek().is_none() {
                self.unfinished = chunk.invalid().into();
            } else {
                text.push(REPLACED);
                self.has_replaced = true;
            }
        }
        self.is_mid_line = (text.chars().last()).map_or(self.is_mid_line, |it| it != '\n');
        text
    }

    /// What is left to show, so that the prompt starts a line.
    pub(super) fn end(&mut self) -> String {
        match self.is_mid_line || !self.unfinished.is_empty() {
            true => self.show(b"\n"),
            false => String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_the_same_wherever_the_pieces_end() {
        for (bytes, expected) in [
            ("thé 🍵\tok\r\n".as_bytes(), "thé 🍵\tok\r\n"),
            (b"", ""),
            (b"open", "open\n"),
            (b"\x1b[2J\xc2\x9b\x07\xe2\x80\xae\n", "�[2J���\n"),
            (b"\xff\x9ba\n\xf0\x9f", "��a\n�\n"),
        ] {
            for size in 1..=bytes.len().max(1) {
                let mut screen = Screen::default();
                let text: String = bytes.chunks(size).map(|it| screen.show(it)).collect();
                assert_eq!(text + &screen.end(), expected, "in pieces of {size}");
                assert_eq!(screen.has_replaced, expected.contains(REPLACED));
            }
        }
    }
}
