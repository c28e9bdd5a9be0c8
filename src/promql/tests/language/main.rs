//! The evaluator, the store and the parser of metrics pages, through their public interface.

mod scripts;
