//! Moves parcels whose lengths only their senders know: first the lengths, and then the bytes.

use std::sync::Arc;

use fishplate_transport::Result;
use fishplate_transport::raw::Span;

use super::{Continuation, Member, Step, Transfer};
use crate::recovery::Model;
use crate::recovery::memory::Blob;
use crate::recovery::plan::{Item, Parcel};

#[derive(Default)]
pub(super) struct Shipment {
    incoming: Vec<(Parcel, Blob)>,
    outgoing: Vec<(u32, Arc<Model>)>,
    /// Of the incoming, and then of the outgoing.
    lengths: Vec<u64>,
    continuation: Option<Continuation>,
}

impl Shipment {
    pub fn take_arrivals(&mut self) -> Vec<(Parcel, Blob)> {
        std::mem::take(&mut self.incoming)
    }

    /// Receives come first, so that no rank's sends hold them up.
    fn transfers(&self, spans: impl Iterator<Item = Span>) -> Step {
        let receives = self.incoming.iter().map(|(parcel, _)| (parcel.from, false));
        let ends = receives.chain(self.outgoing.iter().map(|(to, _)| (*to, true)));
        let transfer = |((rank, is_send), bytes)| Transfer { rank, is_send, bytes };
        Step::Transfer(ends.zip(spans).map(transfer).collect())
    }
}

impl Member {
    /// Does this rank's part of `parcels`. `contents` gives those that it sends.
    pub(super) fn ship(
        &mut self,
        parcels: &[Parcel],
        contents: impl Fn(&Self, Item) -> Arc<Model>,
        continuation: Continuation,
    ) -> Result<Option<Step>> {
        let incoming = parcels.iter().filter(|parcel| parcel.to == self.rank);
        let incoming = Vec::from_iter(incoming.map(|parcel| (*parcel, Blob::Heap(Vec::new()))));
        let outgoing = parcels.iter().filter(|parcel| parcel.from == self.rank);
        let outgoing =
            Vec::from_iter(outgoing.map(|parcel| (parcel.to, contents(self, parcel.item))));
        let mut lengths = vec![0; incoming.len()];
        lengths.extend(outgoing.iter().map(|(_, model)| model.bytes().len() as u64));
        let words = Span::of_mut(&mut lengths);
        self.shipment = Shipment { incoming, outgoing, lengths, continuation: Some(continuation) };
        let step = self.shipment.transfers((0..).map(|place| words.part(place * 8, 8)));
        self.then(step, Self::ship_contents)
    }

    fn ship_contents(&mut self) -> Result<Option<Step>> {
        let (shipment, mut spans) = (&mut self.shipment, Vec::new());
        for ((_, blob), length) in shipment.incoming.iter_mut().zip(&shipment.lengths) {
            *blob = Blob::zeroed(*length as usize)?;
            spans.push(Span::of_mut(blob));
        }
        spans.extend(shipment.outgoing.iter().map(|(_, model)| Span::of(model.bytes())));
        self.continuation = shipment.continuation;
        Ok(Some(shipment.transfers(spans.into_iter())))
    }
}
