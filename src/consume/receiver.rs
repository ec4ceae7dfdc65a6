//! The calls that [`Consumer`](super::Consumer) and [`Listener`](super::Listener) have in common.
//! They differ only in what a take gives, so the methods and their docs are written once, here.

/// `$name` must be a struct whose one field, `subscription`, is a [`Subscription`](super::subscription::Subscription).
macro_rules! receiver {
    ($name:ident gives $one:ident by $take_one:ident, $many:ty, by $take_many:ident, iterates as $iter:ident) => {
        impl<T: Send + 'static> $name<T> {
            /// The queue's name.
            pub fn queue(&self) -> &str {
                &self.subscription.shared.spec().name
            }

            /// Blocks the thread until the next message comes.
            ///
            /// # Errors
            ///
            /// - [`RecvError::Closed`] once the broker is [closed](crate::Broker::close) and nothing can
            ///   come back to the queue.
            /// - [`RecvError::QueueDeleted`] if the queue was deleted before or during the wait.
            #[inline(always)]
            pub fn recv(&mut self) -> Result<$one<T>, RecvError> {
                self.recv_timeout(Duration::MAX)
            }

            /// Takes the next message if one is ready.
            ///
            /// # Errors
            ///
            /// [`RecvError::Empty`] if no message is ready, and those of [`recv`](Self::recv).
            #[inline(always)]
            pub fn try_recv(&mut self) -> Result<$one<T>, RecvError> {
                self.subscription.try_recv($take_one)
            }

            /// Like [`recv`](Self::recv), for no longer than `timeout`.
            ///
            /// # Errors
            ///
            /// [`RecvError::Timeout`] if nothing came, and those of [`recv`](Self::recv).
            #[inline(always)]
            pub fn recv_timeout(&mut self, timeout: Duration) -> Result<$one<T>, RecvError> {
                self.subscription.recv(timeout, || false, $take_one)
            }

            /// Like [`recv`](Self::recv), on any executor. For a timeout, use the executor's own.
            ///
            /// # Errors
            ///
            /// Those of [`recv`](Self::recv).
            ///
            /// # Cancel safety
            ///
            /// Dropping the future loses no message, since a message is taken only by the poll that returns
            /// it. The caller does give up its turn among the consumers that wait.
            #[inline]
            pub fn recv_async(&mut self) -> impl Future<Output = Result<$one<T>, RecvError>> + Send {
                self.subscription.recv_async($take_one)
            }

            /// Waits for one message, then takes all that are ready, up to `max`. A `max` of 0 acts as 1.
            ///
            /// # Errors
            ///
            /// Those of [`recv`](Self::recv).
            pub fn recv_batch(&mut self, max: usize) -> Result<$many, RecvError> {
                self.recv_batch_timeout(max, Duration::MAX)
            }

            /// Like [`recv_batch`](Self::recv_batch), waiting no longer than `timeout` for the first
            /// message.
            ///
            /// # Errors
            ///
            /// Those of [`recv_timeout`](Self::recv_timeout).
            pub fn recv_batch_timeout(&mut self, max: usize, timeout: Duration) -> Result<$many, RecvError> {
                self.subscription.recv(timeout, || false, $take_many(max))
            }

            /// Like [`recv_batch`](Self::recv_batch), on any executor.
            ///
            /// # Errors
            ///
            /// Those of [`recv`](Self::recv).
            ///
            /// # Cancel safety
            ///
            /// As for [`recv_async`](Self::recv_async).
            pub fn recv_batch_async(&mut self, max: usize) -> impl Future<Output = Result<$many, RecvError>> + Send {
                self.subscription.recv_async($take_many(max))
            }

            /// A channel for crossbeam's `select!`, which is ready when [`try_recv`](Self::try_recv)
            /// is worth calling: a message has come, or the queue has ended.
            ///
            /// Call `try_recv` each time that the channel fires. That call arms the channel again, and may
            /// still find nothing, as when another consumer was quicker. Under load, call `try_recv` until
            /// it fails, so that one `select!` serves many messages.
            ///
            /// ```
            /// # use leveret::crossbeam_channel::{after, select};
            /// # let jobs = leveret::Broker::new().queue::<u32>("jobs").declare()?;
            /// # jobs.send(7)?;
            /// let mut listener = jobs.listen()?;
            /// select! {
            ///     recv(listener.ready()) -> _ => assert_eq!(listener.try_recv()?.into_body(), 7),
            ///     recv(after(std::time::Duration::from_secs(60))) -> _ => panic!("nothing came"),
            /// }
            /// # Ok::<(), leveret::Error>(())
            /// ```
            pub fn ready(&mut self) -> crossbeam_channel::Receiver<()> {
                self.subscription.ready()
            }

            /// How many messages the queue has dropped or evicted for want of room, since it was declared.
            ///
            /// A watcher also counts a key that was forgotten before its value was received. A listener to
            /// an exchange also counts a message whose `Clone` panicked.
            pub fn missed(&self) -> u64 {
                self.subscription.shared.missed()
            }
        }

        /// The stream ends where [`recv`](Self::recv) would fail.
        impl<T: Send + 'static> futures_core::Stream for $name<T> {
            type Item = $one<T>;

            #[inline]
            fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<$one<T>>> {
                self.get_mut().subscription.poll_recv(context, Interest::Stream, $take_one).map(Result::ok)
            }
        }

        /// No body is ever pinned.
        impl<T: Send + 'static> Unpin for $name<T> {}

        impl<T: Send + 'static> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).field("queue", &self.queue()).finish_non_exhaustive()
            }
        }

        #[doc = concat!("Blocks for each item of a [`", stringify!($name), "`], owned or borrowed, until `recv` fails.")]
        #[derive(Debug)]
        #[must_use = "an iterator receives nothing until it is used"]
        pub struct $iter<R>(R);

        impl<T: Send + 'static> Iterator for $iter<$name<T>> {
            type Item = $one<T>;

            #[inline]
            fn next(&mut self) -> Option<$one<T>> {
                self.0.recv().ok()
            }
        }

        impl<T: Send + 'static> Iterator for $iter<&mut $name<T>> {
            type Item = $one<T>;

            #[inline]
            fn next(&mut self) -> Option<$one<T>> {
                self.0.recv().ok()
            }
        }

        impl<T: Send + 'static> IntoIterator for $name<T> {
            type Item = $one<T>;
            type IntoIter = $iter<Self>;

            fn into_iter(self) -> $iter<Self> {
                $iter(self)
            }
        }

        impl<T: Send + 'static> IntoIterator for &mut $name<T> {
            type Item = $one<T>;
            type IntoIter = $iter<Self>;

            fn into_iter(self) -> $iter<Self> {
                $iter(self)
            }
        }
    };
}

pub(super) use receiver;
