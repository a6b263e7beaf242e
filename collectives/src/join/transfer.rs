//! Messages on bare channels, before there is a group to send them through.

use bytemuck::{Pod, Zeroable};
use fishplate_transport::raw::{ChannelId, Label, Source, Span};
use fishplate_transport::{Buffer, Engine, Received, Request};

pub(crate) fn start_recv<T: Pod + Send + Sync>(
    engine: &Engine,
    from: ChannelId,
    tag: u64,
    len: usize,
) -> Request<'_, Vec<T>, Received> {
    let mut buffer = vec![Zeroable::zeroed(); len];
    // SAFETY: the request keeps the buffer.
    let id = engine.drive(|driver| unsafe {
        driver.recv(Source::Channel(from), tag, Span::of_mut(&mut buffer))
    });
    Request::from_raw(engine, id, buffer)
}

pub(crate) fn start_send<B: Buffer>(
    engine: &Engine,
    to: ChannelId,
    tag: u64,
    data: B,
) -> Request<'_, B> {
    // SAFETY: the request keeps the buffer.
    let id = engine.drive(|driver| unsafe { driver.send(to, Label::tag(tag), Span::of(&data)) });
    Request::from_raw(engine, id, data)
}
