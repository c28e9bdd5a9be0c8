//! The loader, from text to settings.
