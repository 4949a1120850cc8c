package pace

import "time"

// Recheck spaces the looks at a queue that was empty. Of several inserts that are close together, only
// one sends a notification, and the others may commit after it. So whoever was woken looks again after
// 2, 4, 8 … ms, until the wait would reach the poll interval or a second. The zero Recheck has no look to come.
type Recheck struct{ wait time.Duration }

// Restart begins the series again, because jobs have just been announced or found.
func (r *Recheck) Restart() { r.wait = 2 * time.Millisecond }

// Next returns the wait before the next look. If the series is over, it returns poll and false.
func (r *Recheck) Next(poll time.Duration) (wait time.Duration, ok bool) {
	if wait = r.wait; wait == 0 || wait >= min(poll, time.Second) {
		r.wait = 0
		return poll, false
	}
	r.wait *= 2
	return wait, true
}
