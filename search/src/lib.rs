//! Finds tools by the words of their definitions, with no model and no I/O.
//!
//! Each list of tools has an [`Index`] of its own. A [`Query`] ranks the tools of several by BM25F. Only the tools that
//! the searcher may see are counted, so the others change neither what is found nor its order.

mod index;
mod query;
#[cfg(test)]
mod tests;
mod vocabulary;
mod words;

pub use index::{Builder, Index, Tool};
pub use query::{Hit, MAX_QUERY_CHARS, Part, Query};
