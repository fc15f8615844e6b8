//! Serves one run to gdb.

mod call_frames;
mod link;
mod protocol;
mod session;
mod symbol_file;

use std::convert::Infallible;
use std::io;
use std::marker::PhantomData;

use gdbstub::common::Signal;
use gdbstub::conn::ConnectionExt;
use gdbstub::stub::run_blocking::{BlockingEventLoop, Event, WaitForStopReasonError};
use gdbstub::stub::{GdbStub, SingleThreadStopReason};
use jitrig_model::error::{Result, bail};

use crate::report::Status;
use crate::tools::replay::Followed;
use link::Link;
use session::Session;

/// Serves the run that `choose` gives, on a loopback port or else on the standard streams, until
/// gdb has left or the run is over.
pub(crate) fn serve(port: Option<u16>, choose: impl FnOnce() -> Result<Followed>) -> Result<Status> {
    let prepare = || choose().and_then(|followed| Ok((followed.course()?, followed)));
    let (course, followed) = match port {
        Some(_) => prepare()?,
        None => Link::keep_gdb_waiting(prepare)?,
    };
    let mut session = Session::new(&followed, &course)?;
    let link = port.map_or_else(|| Ok(Link::standard_streams()), Link::accept)?;
    match GdbStub::new(link).run_blocking::<EventLoop>(&mut session) {
        // gdb may simply hang up.
        Err(error) if !error.is_connection_error() => bail!("cannot serve gdb: {error}"),
        _ => Ok(followed.run.status),
    }
}

struct EventLoop<'a>(PhantomData<Session<'a>>);

impl<'a> BlockingEventLoop for EventLoop<'a> {
    type Target = Session<'a>;
    type Connection = Link;
    type StopReason = SingleThreadStopReason<u64>;

    fn wait_for_stop_reason(
        session: &mut Session<'a>,
        link: &mut Link,
    ) -> Result<Event<Self::StopReason>, WaitForStopReasonError<Infallible, io::Error>> {
        let mut wait = || loop {
            if link.peek()?.is_some() {
                return link.read().map(Event::IncomingData);
            }
            if let Some((reason, text)) = session.proceed() {
                return link.print(&text).map(|()| Event::TargetStopped(reason));
            }
        };
        wait().map_err(WaitForStopReasonError::Connection)
    }

    fn on_interrupt(_: &mut Session<'a>) -> Result<Option<Self::StopReason>, Infallible> {
        Ok(Some(SingleThreadStopReason::Signal(Signal::SIGINT)))
    }
}
