//! The data model and the messages that cross a process boundary.
