import signal
import threading
import time

from opdoctor.children import tasks


def test_a_signal_that_lands_on_another_thread_is_handled_during_a_wait():
    handled = threading.Event()

    def take_the_signal():
        time.sleep(0.2)
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        return handled.wait(60)

    before = signal.signal(signal.SIGUSR1, lambda *_: handled.set())
    try:
        assert tasks.start(take_the_signal).result()
    finally:
        signal.signal(signal.SIGUSR1, before)
