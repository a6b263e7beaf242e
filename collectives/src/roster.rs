//! The channels that a group's collectives use.

use fishplate_transport::raw::{ChannelId, ContextId, Driver};

type Open = dyn FnMut(&mut Driver, u32) -> ChannelId + Send;

pub(crate) struct Roster {
    pub context: ContextId,
    channels: Box<[Option<ChannelId>]>,
    open: Box<Open>,
}

impl Roster {
    /// `open` makes the channel to a rank, when that is first needed.
    pub fn new(
        size: u32,
        context: ContextId,
        open: impl FnMut(&mut Driver, u32) -> ChannelId + Send + 'static,
    ) -> Self {
        Self { context, channels: vec![None; size as usize].into(), open: Box::new(open) }
    }

    /// A farewell goes only over open channels, and a rank may wait for one that never waits for it.
    pub fn open_all(&mut self, driver: &mut Driver) {
        for rank in 0..self.channels.len() as u32 {
            self.channel(driver, rank);
        }
    }

    #[inline]
    pub fn channel(&mut self, driver: &mut Driver, rank: u32) -> ChannelId {
        *self.channels[rank as usize].get_or_insert_with(|| (self.open)(driver, rank))
    }

    /// Each open channel, with its rank.
    pub fn opened(&self) -> impl Iterator<Item = (u32, ChannelId)> {
        (0..).zip(&self.channels).filter_map(|(rank, channel)| Some((rank, (*channel)?)))
    }
}
