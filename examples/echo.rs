//! A server and a client with no group: `echo serve 127.0.0.1:7000`, then `echo ask 127.0.0.1:7000 hello`.

use std::time::{Duration, Instant};

use fishplate::{Domain, Error};

const TAG: u64 = 0;

fn main() -> fishplate::Result<()> {
    let domain = Domain::from_env()?;
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [role, address] if role == "serve" => {
            let client = domain.listen_at(address)?.accept()?;
            let mut buffer = [0u8; 4096];
            let received = client.recv(&mut buffer, TAG)?;
            client.replies().send(&buffer[..received.bytes], TAG)
        }
        [role, address, text] if role == "ask" => {
            let server = domain.connect_to(address)?.wait()?;
            let replies = server.replies();
            // The request owns its buffer until it ends.
            let reply = replies
                .start_recv(vec![0u8; text.len()], TAG)
                .with_deadline(Instant::now() + Duration::from_secs(5));
            server.send(text.as_bytes(), TAG)?;
            let (result, buffer) = reply.wait();
            result.map(|_| println!("{}", String::from_utf8_lossy(&buffer)))
        }
        _ => Err(Error::invalid("usage: echo serve HOST:PORT, or echo ask HOST:PORT TEXT")),
    }
}
