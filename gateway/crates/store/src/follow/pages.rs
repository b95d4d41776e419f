//! A whole table, read a page at a time.
//!
//! No lock is held between pages, so later ones may be newer than the first. Changes therefore go on from the first
//! page's offset: a row that changed meanwhile comes twice, and none is missed.

use millrace_model::Offset;

use crate::query::{Answer, Page, Queried};

type ReadPage<'a, R> = Box<dyn Fn(&Page) -> Queried<Answer<R>> + Send + 'a>;

pub struct Pages<'a, R> {
    read: ReadPage<'a, R>,
    first_offset: Option<Offset>,
    /// The `next` of the last page.
    token: Option<String>,
}

impl<'a, R> Pages<'a, R> {
    pub fn new(read: impl Fn(&Page) -> Queried<Answer<R>> + Send + 'a) -> Pages<'a, R> {
        Pages { read: Box::new(read), first_offset: None, token: None }
    }

    /// True before the first page, which even an empty table has.
    pub fn has_more(&self) -> bool {
        self.first_offset.is_none() || self.token.is_some()
    }

    /// It blocks on the disk. After an error, the next call reads the same page.
    pub fn read(&mut self, rows_max: usize) -> Queried<Answer<R>> {
        assert!(self.has_more(), "a read beyond the last page would start the table again");
        let mut page = (self.read)(&Page::new(Some(rows_max), self.token.clone()))?;
        self.first_offset.get_or_insert(page.offset);
        self.token = page.next.take();
        Ok(page)
    }

    /// The offset that the table's changes go on from.
    pub fn offset(&self) -> Offset {
        self.first_offset.expect("the first page has been read")
    }
}
