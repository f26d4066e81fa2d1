//! Keeps a URL that a stranger has chosen from leading into our own network.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    task::{Context, Poll},
};

use http::Uri;
use hyper_util::client::legacy::connect::dns::Name;

/// IANA's special-purpose blocks, multicast and the reserved rest, and Azure's host agent.
const SPECIAL_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

fn is_public(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => {
            SPECIAL_V4.iter().all(|(start, bits)| (ip.to_bits() ^ u32::from_be_bytes(*start)) >> (32 - bits) != 0)
        }
        IpAddr::V6(ip) => match ip.segments() {
            // NAT64, by which a network with no IPv4 reaches the address in the last bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public(Ipv4Addr::from_bits(ip.to_bits() as u32).into()),
            // Protocol assignments with Teredo, documentation, and 6to4.
            [0x2001, ..0x200 | 0xdb8, ..] | [0x3fff, ..0x1000, ..] | [0x2002, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

/// The addresses of one host, all public. A connector takes it for its resolver, so a name is not looked up twice,
/// with another answer the second time.
#[derive(Clone)]
pub(crate) struct PublicAddresses(Vec<SocketAddr>);

impl PublicAddresses {
    /// `None` if any address is not public. A name that is unknown here has no addresses, and only a proxy can reach it.
    pub async fn of(url: &Uri) -> Option<Self> {
        let host = url.host()?.trim_matches(['[', ']']);
        let found = tokio::net::lookup_host((host, url.port_u16().unwrap_or(443))).await;
        Self::checked(found.into_iter().flatten().collect())
    }

    fn checked(addresses: Vec<SocketAddr>) -> Option<Self> {
        addresses.iter().all(|address| is_public(address.ip())).then_some(Self(addresses))
    }
}

impl tower_service::Service<Name> for PublicAddresses {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Name) -> Self::Future {
        ready(Ok(self.0.clone().into_iter()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_private_address_is_public() {
        let check = |all: &str| {
            PublicAddresses::checked(all.split(' ').map(|ip| SocketAddr::new(ip.parse().unwrap(), 443)).collect())
        };
        let v4 = "0.0.0.0 10.255.0.1 100.127.0.1 127.9.9.9 169.254.169.254 172.31.0.1 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255";
        for ip in v4.split(' ') {
            for spelling in [
                ip.into(),
                format!("::ffff:{ip}"),
                format!("::{ip}"),
                format!("64:ff9b::{ip}"),
                format!("1.1.1.1 {ip}"),
            ] {
                assert!(check(&spelling).is_none(), "{spelling}");
            }
        }
        for ip in
            ":: ::1 fe80::1 fec0::1 fd00:ec2::254 ff02::1 2002:a00:1:: 2001::1 2001:db8::1 64:ff9b:1::1".split(' ')
        {
            assert!(check(ip).is_none(), "{ip}");
        }
        assert!(
            check("1.1.1.1 172.32.0.1 100.128.0.1 223.255.255.255 2606:4700::1111 2001:4860::8888 64:ff9b::1.1.1.1")
                .is_some()
        );
    }
}
