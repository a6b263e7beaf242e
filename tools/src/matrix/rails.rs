//! Finds each end's cards, and which cards of different ends make one rail.

use std::net::IpAddr;

use anyhow::Result;
use fishplate::{NetworkInterface, RailChoice, RailKind, Settings, Survey, VerbsChoice};
use serde::{Deserialize, Serialize};

/// One way out of a host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Card {
    /// Such as `tcp:eth0` or `verbs:mlx5_0`.
    pub name: String,
    /// An interface's first, with the length of its subnet's prefix.
    address: Option<(IpAddr, u8)>,
    /// An RDMA port that is down is measured, and so fails, unless all on its rail are.
    is_down: bool,
}

pub struct Rail {
    /// That of most of its cards.
    pub name: String,
    /// For each end, the number of its card, if it has one.
    pub cards: Vec<Option<usize>>,
}

/// This host's cards among `wanted`, or all if that is empty, each with the choice that picks it alone.
pub fn own_cards(wanted: &[RailChoice], is_one_host: bool) -> Result<Vec<(Card, RailChoice)>> {
    let survey = Survey::new(&Settings::default())?;
    let everything = [
        RailChoice::Shm,
        RailChoice::Verbs(VerbsChoice::default()),
        RailChoice::Tcp { interface: None },
    ];
    let mut cards = Vec::<(Card, RailChoice)>::new();
    for choice in if wanted.is_empty() { &everything[..] } else { wanted } {
        let found = match choice {
            RailChoice::Shm if is_one_host => vec![(Card::named(RailKind::Shm), RailChoice::Shm)],
            RailChoice::Shm => vec![],
            RailChoice::Tcp { interface } => interfaces(&survey, interface.as_deref(), is_one_host),
            RailChoice::Verbs(choice) => rdma_ports(&survey, choice),
        };
        for card in found {
            if cards.iter().all(|(known, _)| known.name != card.0.name) {
                cards.push(card);
            }
        }
    }
    Ok(cards)
}

fn interfaces(survey: &Survey, name: Option<&str>, is_one_host: bool) -> Vec<(Card, RailChoice)> {
    let is_wanted = |it: &&NetworkInterface| match name {
        Some(name) => it.name == name,
        // Within a host, the kernel takes loopback whatever the address.
        None if is_one_host => it.addresses.iter().any(IpAddr::is_loopback),
        None => it.is_used && !it.state.as_ref().is_some_and(|state| state.ends_with("down")),
    };
    let card = |it: &NetworkInterface| {
        let card = Card { address: address_of(it), ..Card::named(format_args!("tcp:{}", it.name)) };
        (card, RailChoice::Tcp { interface: Some(it.name.clone()) })
    };
    survey.interfaces.iter().filter(is_wanted).map(card).collect()
}

pub fn device_of(choice: &RailChoice) -> Option<&str> {
    match choice {
        RailChoice::Shm => None,
        RailChoice::Tcp { interface } => interface.as_deref(),
        RailChoice::Verbs(choice) => choice.device.as_deref(),
    }
}

fn address_of(interface: &NetworkInterface) -> Option<(IpAddr, u8)> {
    Some((*interface.addresses.first()?, *interface.prefix_lengths.first()?))
}

fn rdma_ports(survey: &Survey, wanted: &VerbsChoice) -> Vec<(Card, RailChoice)> {
    let ports = survey.rdma_ports.iter().filter(|port| {
        (survey.rails.contains(&RailKind::Verbs) || port.state != "ACTIVE")
            && wanted.device.as_ref().is_none_or(|name| *name == port.device)
            && wanted.port.is_none_or(|number| number == port.number)
    });
    let card = |port: &fishplate::RdmaPort| {
        let suffix =
            if port.number == 1 { String::new() } else { format!(":port={}", port.number) };
        let (device, number) = (Some(port.device.clone()), Some(port.number));
        let choice = RailChoice::Verbs(VerbsChoice { device, port: number, ..wanted.clone() });
        let is_its = |it: &&NetworkInterface| {
            port.gids.iter().any(|gid| gid.interface.as_ref() == Some(&it.name))
        };
        let card = Card {
            name: format!("verbs:{}{suffix}", port.device),
            address: survey.interfaces.iter().find(is_its).and_then(address_of),
            is_down: port.state != "ACTIVE",
        };
        (card, choice)
    };
    ports.map(card).collect()
}

impl Card {
    fn named(name: impl ToString) -> Self {
        Self { name: name.to_string(), address: None, is_down: false }
    }

    fn answers_to(&self, choice: &RailChoice) -> bool {
        self.kind() == choice.kind().to_string()
            && device_of(choice).is_none_or(|device| self.name.split(':').nth(1) == Some(device))
    }

    fn kind(&self) -> &str {
        self.name.split(':').next().unwrap_or_default()
    }

    fn shares_subnet_with(&self, other: &Self) -> bool {
        self.address.zip(other.address).is_some_and(|((own, length), (other, _))| {
            crate::bench::common_bits(own, other) >= Some(length.into())
        })
    }
}

/// Cards make a rail if they share a subnet, or else a name. An end that has no such card of some
/// kind has its cards taken in order.
pub fn arrange(ends: &[Vec<Card>]) -> Vec<Rail> {
    let likenesses: [fn(&Card, &Card) -> bool; 4] = [
        |a, b| a.shares_subnet_with(b) && a.name == b.name,
        Card::shares_subnet_with,
        |a, b| a.name == b.name,
        |a, b| a.kind() == b.kind(),
    ];
    let mut rails = Vec::<Rail>::new();
    for (end, cards) in ends.iter().enumerate() {
        let mut unplaced = Vec::from_iter(0..cards.len());
        for (step, are_alike) in likenesses.into_iter().enumerate() {
            let placed = (0..cards.len()).filter(|card| !unplaced.contains(card));
            let placed_kinds = Vec::from_iter(placed.map(|card| cards[card].kind()));
            unplaced.retain(|&card| {
                if step == likenesses.len() - 1 && placed_kinds.contains(&cards[card].kind()) {
                    return true;
                }
                let fits = |rail: &&mut Rail| {
                    rail.cards[end].is_none()
                        && rail.members(ends).any(|it| are_alike(it, &cards[card]))
                };
                rails.iter_mut().find(fits).map(|rail| rail.cards[end] = Some(card)).is_none()
            });
        }
        for card in unplaced {
            let cards = (0..ends.len()).map(|other| (other == end).then_some(card)).collect();
            rails.push(Rail { name: String::new(), cards });
        }
    }
    for rail in &mut rails {
        let mut names = Vec::from_iter(rail.members(ends).map(|card| &card.name));
        names.sort();
        let commonest = names.chunk_by(PartialEq::eq).rev().max_by_key(|same| same.len());
        rail.name = commonest.map(|same| same[0].clone()).unwrap_or_default();
    }
    rails
}

impl Rail {
    fn members<'a>(&self, ends: &'a [Vec<Card>]) -> impl Iterator<Item = &'a Card> {
        self.cards.iter().zip(ends).filter_map(|(card, cards)| Some(&cards[(*card)?]))
    }

    /// The ends that have it.
    pub fn ends(&self) -> Vec<usize> {
        (0..self.cards.len()).filter(|&end| self.cards[end].is_some()).collect()
    }

    pub fn serves(&self, ends: &[Vec<Card>], choice: &RailChoice) -> bool {
        self.members(ends).any(|card| card.answers_to(choice))
    }

    /// Why it leads to no other host, if that is so.
    pub fn why_useless(&self, ends: &[Vec<Card>], is_one_host: bool) -> Option<&'static str> {
        let mut addresses = Vec::from_iter(self.members(ends).map(|card| card.address));
        if addresses.len() < 2 {
            return Some("only one host has it");
        }
        if self.members(ends).all(|card| card.is_down) {
            return Some("it is down on every host");
        }
        addresses.dedup();
        let is_private = matches!(addresses[..], [Some(_)]) && !is_one_host;
        is_private.then_some("it has the same address on every host")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each end's cards are `name`, `name@down` or `name@address`, in subnets of 24 bits.
    fn arranged(ends: &[&str]) -> Vec<String> {
        let card = |text: &str| {
            let (name, address) = text.split_once('@').unwrap_or((text, ""));
            let (is_down, address) = (address == "down", address.parse().ok().map(|ip| (ip, 24)));
            Card { name: name.into(), address, is_down }
        };
        let ends = Vec::from_iter(ends.iter().map(|end| end.split(' ').map(card).collect()));
        let describe = |rail: Rail| {
            let cards = rail.cards.iter().map(|card| card.map_or("-".into(), |it| it.to_string()));
            let useless = rail.why_useless(&ends, false).map_or("", |_| " useless");
            format!("{} {}{useless}", rail.name, String::from_iter(cards))
        };
        arrange(&ends).into_iter().map(describe).collect()
    }

    #[test]
    fn a_subnet_counts_for_more_than_a_name() {
        let ends = [
            "tcp:a@192.0.2.1 tcp:b@198.51.100.1 tcp:docker0@203.0.113.1",
            "tcp:a@198.51.100.2 tcp:b@192.0.2.2 tcp:docker0@203.0.113.1",
            "tcp:a@192.0.2.3 tcp:vpn@10.0.0.1",
        ];
        let rails = ["tcp:a 010", "tcp:a 10-", "tcp:docker0 22- useless", "tcp:vpn --1 useless"];
        assert_eq!(arranged(&ends), rails);
    }

    #[test]
    fn a_port_that_is_down_counts_where_another_host_has_it_up() {
        let ends = ["verbs:a verbs:b@down", "verbs:a@down verbs:b@down"];
        assert_eq!(arranged(&ends), ["verbs:a 00", "verbs:b 11 useless"]);
    }

    #[test]
    fn cards_with_nothing_in_common_are_taken_in_order() {
        let ends =
            ["verbs:a verbs:b tcp:x@192.0.2.1", "verbs:c verbs:d tcp:y@198.51.100.1", "verbs:b"];
        assert_eq!(arranged(&ends), ["verbs:a 00-", "verbs:b 110", "tcp:x 22-"]);
    }
}
