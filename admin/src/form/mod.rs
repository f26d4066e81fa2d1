//! What the forms of the console and the portal share: each acts `once`, and ends in a `notice` on the next page or
//! comes back with its `mistakes`. The template `forms.html` shows both.

mod mistakes;
mod notice;
mod once;

use config::KeyHash;

pub(crate) use self::{
    mistakes::{Mistakes, sentence},
    notice::Notice,
    once::{act_once, page_id},
};

/// The session that sends a form.
#[derive(Clone)]
pub(crate) struct Sender {
    /// The hash of its cookie.
    pub session: KeyHash,
    /// `None` for a token's session, which only this replica knows.
    pub subject: Option<String>,
}

#[derive(Default)]
pub(crate) struct Forms {
    pub notices: notice::Notices,
    submissions: once::Submissions,
}
