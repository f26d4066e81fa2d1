//! The values that pass between the gateway and a backend.

mod call;
mod listing;
mod mailbox;
mod notice;
mod question;
mod watch;

pub(crate) use self::{
    call::{AttemptInfo, BackendCall},
    mailbox::{Mailbox, Watchers},
    notice::NoticeSink,
    question::{AnswerChannel, BeforeAnswer, OpenQuestions},
};
pub use self::{
    call::{Call, Event, Peer},
    listing::{Description, Listing},
    notice::{Notice, Owner},
    question::{Question, Responder},
    watch::{Interest, Watch},
};
