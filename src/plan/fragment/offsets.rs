//! Converts the tokenizer's lines and columns to byte offsets in constant time.

use std::ops::Range;

use sqlparser::tokenizer::Location;

#[derive(Default)]
pub struct Offsets {
    /// The byte offset of each character, and then the text's length.
    characters: Vec<usize>,
    /// The index of each line's first character.
    line_starts: Vec<usize>,
}

impl Offsets {
    pub fn new(text: &str) -> Self {
        let newlines = text.chars().enumerate().filter(|(_, character)| *character == '\n');
        Self {
            characters: text.char_indices().map(|(offset, _)| offset).chain([text.len()]).collect(),
            line_starts: [0].into_iter().chain(newlines.map(|(index, _)| index + 1)).collect(),
        }
    }

    pub fn get_range(&self, start: Location, end: Location) -> Range<usize> {
        self.get_offset(start)..self.get_offset(end)
    }

    fn get_offset(&self, location: Location) -> usize {
        let index = self.line_starts[location.line as usize - 1] + location.column as usize - 1;
        self.characters[index.min(self.characters.len() - 1)]
    }
}
