//! The connection to gdb.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::time::Duration;

use gdbstub::conn::{Connection, ConnectionExt};
use jitrig_model::error::{Context, Result};

/// Bytes of text in one packet; gdb takes far more.
const PACKET_TEXT: usize = 256;
const HEARTBEAT: Duration = Duration::from_millis(300);

/// A thread does the reading, so that a running guest can look for Ctrl-C without blocking.
pub(super) struct Link {
    input: Receiver<u8>,
    peeked: Option<u8>,
    output: BufWriter<Box<dyn Write>>,
}

impl Link {
    pub fn standard_streams() -> Self {
        Link::new(io::stdin(), io::stdout())
    }

    /// gdb gives up on a stub that is silent for two seconds, but skips noise while it waits for
    /// its first acknowledgement. So this makes some on standard output until `prepare` is done.
    pub fn keep_gdb_waiting<T>(prepare: impl FnOnce() -> T) -> T {
        let (done, waiting) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while waiting.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                    // The session finds out for itself if gdb has gone.
                    let _ = io::stdout().write_all(b"\n");
                }
            });
            let _done = done;
            prepare()
        })
    }

    /// Waits for one connection on the loopback interface. Port 0 means any free one.
    pub fn accept(port: u16) -> Result<Self> {
        let accept = || -> io::Result<Self> {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
            let _ = writeln!(io::stderr(), "waiting for gdb: target remote {}", listener.local_addr()?);
            let (stream, _) = listener.accept()?;
            stream.set_nodelay(true)?;
            Ok(Link::new(stream.try_clone()?, stream))
        };
        accept().at(format_args!("cannot listen on port {port}"))
    }

    fn new(input: impl Read + Send + 'static, output: impl Write + 'static) -> Self {
        let (sender, receiver) = mpsc::sync_channel(4096);
        std::thread::spawn(move || {
            let mut bytes = BufReader::new(input).bytes().map_while(Result::ok);
            bytes.try_for_each(|byte| sender.send(byte))
        });
        Link { input: receiver, peeked: None, output: BufWriter::new(Box::new(output)) }
    }

    /// Prints on gdb's console while the guest runs, which gdbstub has no call for.
    pub fn print(&mut self, text: &str) -> io::Result<()> {
        for piece in text.as_bytes().chunks(PACKET_TEXT) {
            let body = format!("O{}", hex::encode(piece));
            let sum = body.bytes().fold(0, u8::wrapping_add);
            write!(self.output, "${body}#{sum:02x}")?;
        }
        self.output.flush()
    }
}

impl Connection for Link {
    type Error = io::Error;

    fn write(&mut self, byte: u8) -> io::Result<()> {
        self.output.write_all(&[byte])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

impl ConnectionExt for Link {
    fn read(&mut self) -> io::Result<u8> {
        self.output.flush()?;
        let byte = self.peeked.take().or_else(|| self.input.recv().ok());
        byte.ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn peek(&mut self) -> io::Result<Option<u8>> {
        self.output.flush()?;
        if self.peeked.is_none() {
            self.peeked = match self.input.try_recv() {
                Err(TryRecvError::Disconnected) => return Err(io::ErrorKind::UnexpectedEof.into()),
                received => received.ok(),
            };
        }
        Ok(self.peeked)
    }
}
