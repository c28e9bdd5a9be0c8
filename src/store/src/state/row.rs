//! A row on its way to another node: the table's number, then the key and the record, each after
//! its length in four big-endian bytes.

use std::io::{self, BufRead, Read};

use serde::de::IgnoredAny;

use super::record::{Row, Rows, TABLES};

const FRAME_BYTES: usize = 256 << 10;

impl Row {
    /// Some of `rows`, or nothing at their end.
    pub(crate) fn next_frame(rows: &mut Rows) -> io::Result<Vec<u8>> {
        let mut frame = Vec::new();
        while frame.len() < FRAME_BYTES
            && let Some(row) = rows.next()
        {
            row?.write_to(&mut frame);
        }
        Ok(frame)
    }

    pub(crate) fn all_in(mut reader: impl BufRead) -> impl Iterator<Item = io::Result<Row>> {
        std::iter::from_fn(move || match reader.fill_buf() {
            Ok([]) => None,
            Ok(_) => Some(Row::read_from(&mut reader)),
            Err(error) => Some(Err(error)),
        })
    }

    /// It may have been damaged on the sender's disk, or on the way.
    pub(crate) fn check(&self) -> io::Result<()> {
        self.table
            .unseal::<IgnoredAny>(&self.key, &self.record)
            .map(drop)
    }

    pub(crate) fn write_to(&self, frame: &mut Vec<u8>) {
        frame.push(self.table as u8);
        for part in [&self.key, &self.record] {
            frame.extend((part.len() as u32).to_be_bytes());
            frame.extend(part);
        }
    }

    pub(crate) fn read_from(reader: &mut impl Read) -> io::Result<Self> {
        let mut number = [0];
        reader.read_exact(&mut number)?;
        let table = TABLES.get(usize::from(number[0]));
        let table = *table.ok_or_else(|| io::Error::other("a row names an unknown table"))?;
        let mut part = || {
            let (mut length, mut part) = ([0; 4], Vec::new());
            reader.read_exact(&mut length)?;
            let length = u64::from(u32::from_be_bytes(length));
            match reader.by_ref().take(length).read_to_end(&mut part)? as u64 == length {
                true => Ok(part),
                false => Err(io::Error::other("a row is cut short")),
            }
        };
        let (key, record) = (part()?, part()?);
        Ok(Self { table, key, record })
    }
}

#[cfg(test)]
mod tests {
    use super::super::record::Table;
    use super::*;
    use crate::testing::hex;

    #[test]
    fn a_row_keeps_its_bytes_and_a_cut_one_is_refused() {
        let (table, key, record) = (Table::Values, b"k".to_vec(), b"rec".to_vec());
        let mut frame = Vec::new();
        Row { table, key, record }.write_to(&mut frame);
        assert_eq!(hex(&frame), "01000000016b00000003726563");
        assert_eq!(Row::read_from(&mut &frame[..]).unwrap().record, b"rec");
        assert!((0..frame.len()).all(|end| Row::read_from(&mut &frame[..end]).is_err()));
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use slimgate_fuzz::{damaged, seeded};

    use super::super::record::{Table, seal};
    use super::*;

    fn rows() -> [Row; 3] {
        ["", "a", "a longer key"].map(|text| Row {
            table: Table::Values,
            key: text.into(),
            record: seal(text.as_bytes(), &(7, text)),
        })
    }

    fn frame() -> Vec<u8> {
        let mut frame = Vec::new();
        rows().iter().for_each(|row| row.write_to(&mut frame));
        frame
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn only_a_row_that_was_written_passes_its_check(frame in damaged(Just(frame()))) {
            for row in Row::all_in(&frame[..]).map_while(Result::ok) {
                prop_assert!(row.key.capacity() + row.record.capacity() < 1024);
                let was_written = rows().iter().any(|it| (&it.key, &it.record) == (&row.key, &row.record));
                prop_assert_eq!(row.check().is_ok(), was_written);
            }
        }
    }
}
