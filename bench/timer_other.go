//go:build !linux

package main

import "time"

// A fineTimer is time.Sleep here. The proxy's scenario reports the round trip that it gives.
type fineTimer struct{}

func newFineTimer() (fineTimer, error) { return fineTimer{}, nil }

func (fineTimer) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (fineTimer) close() {}
