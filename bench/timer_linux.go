package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A fineTimer sleeps to within some tens of microseconds. On Linux, time.Sleep
// can be a whole millisecond late, because an idle Go runtime waits in epoll,
// whose timeout is in milliseconds. A timerfd wakes epoll on time.
type fineTimer struct {
	fd   int
	file *os.File
}

func newFineTimer() (fineTimer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return fineTimer{}, err
	}
	return fineTimer{fd, os.NewFile(uintptr(fd), "timer")}, nil
}

func (t fineTimer) sleep(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	if err := unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := t.file.Read(expirations[:])
	return err
}

func (t fineTimer) close() { t.file.Close() }
