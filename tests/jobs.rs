//! Jobs and their schedules.

mod schedules;
