//! Swaps the ports that Sentinel and Cluster announce for those of a link's proxies.

/// What comes before a port in `MOVED`, `ASK`, `CLUSTER SLOTS`, `SHARDS` and `NODES`, and in a sentinel's replies
/// and events. A number anywhere else, such as a TTL, is left alone.
const LEADS: [&[u8]; 6] = [
    b"127.0.0.1:",
    b"127.0.0.1 ",
    b"127.0.0.1\r\n:",
    b"127.0.0.1\r\n$5\r\n",
    b"port\r\n:",
    b"port\r\n$5\r\n",
];
const LONGEST_LEAD: usize = 15;
const DIGITS: usize = 5;

/// Rewrites one stream of replies, however it is cut into chunks.
#[derive(Clone, Debug)]
pub(super) struct Readdress {
    swaps: Vec<(String, String)>,
    /// The end of the stream so far, of which the last `unsent` bytes may be the start of a port.
    tail: Vec<u8>,
    unsent: usize,
}

impl Readdress {
    pub fn new(swaps: &[(u16, u16)]) -> Self {
        let swaps = swaps.iter().map(|(from, to)| (from.to_string(), to.to_string())).collect();
        Self { swaps, tail: Vec::new(), unsent: 0 }
    }

    pub fn apply(&mut self, chunk: &[u8]) -> Vec<u8> {
        if self.swaps.is_empty() {
            return chunk.to_vec();
        }
        let start = self.tail.len() - self.unsent;
        let mut text = [&self.tail, chunk].concat();
        self.swap_ports(&mut text, start);
        // No reply ends in a digit, so more is on its way and holding these back stalls nothing.
        self.unsent =
            text[start..].iter().rev().take(DIGITS - 1).take_while(|byte| byte.is_ascii_digit()).count();
        let end = text.len() - self.unsent;
        self.tail = text[end.saturating_sub(LONGEST_LEAD)..].to_vec();
        text[start..end].to_vec()
    }

    /// All of a link's replies pass here unoptimised, so a byte that cannot begin a port costs no call.
    fn swap_ports(&self, text: &mut [u8], start: usize) {
        let end = text.len().saturating_sub(DIGITS - 1);
        let mut at = start.max(1);
        while at < end {
            if matches!((text[at - 1], text[at]), (b':' | b' ' | b'\n', b'1'..=b'9')) {
                let (before, port) = text[..at + DIGITS].split_at_mut(at);
                if let Some((_, to)) = self.swaps.iter().find(|(from, _)| from.as_bytes() == port)
                    && LEADS.iter().any(|lead| before.ends_with(lead))
                {
                    port.copy_from_slice(to.as_bytes());
                }
            }
            at += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn swaps_announced_ports_only_wherever_the_stream_is_cut() {
        let stream = |port| {
            format!(
                "-MOVED 7 127.0.0.1:{port}\r\n:20001\r\n$9\r\n127.0.0.1\r\n$5\r\n{port}\r\n127.0.0.1:20002\r\n"
            )
        };
        for size in 1..80 {
            let mut readdress = Readdress::new(&[(20001, 31999)]);
            let output: Vec<u8> =
                stream(20001).as_bytes().chunks(size).flat_map(|it| readdress.apply(it)).collect();
            assert_eq!(String::from_utf8_lossy(&output), stream(31999), "in chunks of {size}");
        }
    }
}
