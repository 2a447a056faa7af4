//! The passes that find the modules, repeats and loops in a graph. `lift.rs` lists them in their order.

mod adopt;
mod classes;
pub(super) mod dissolve;
pub(super) mod group;
pub(super) mod idioms;
pub(super) mod loops;
mod order;
pub(super) mod periods;
pub(super) mod placement;
mod regularity;
pub(super) mod repeats;
pub(super) mod rounds;
mod scopes;
pub(super) mod split;
pub(super) mod stages;
mod turns;
pub(super) mod wrappers;
