package dashboard

import "github.com/queue/queue"

type timingTable struct {
	Title string
	Rows  []timingRow
}

type timingRow struct{ queue.Timing }

// Attempts counts those that ended, however they did.
func (t timingRow) Attempts() int64 { return t.Completed + t.Errored + t.Cancelled }

// timingTables lays out the timings of every queue and every kind or, if one queue is
// charted, of that queue and its kinds. It returns nil if no attempt has ended.
func timingTables(timings []queue.Timing, charted string) []timingTable {
	queues, kinds := timingTable{Title: "Queue"}, timingTable{Title: "Kind"}
	for _, t := range timings {
		switch {
		case t.Kind == "" && (charted == "" || t.Queue == charted):
			queues.Rows = append(queues.Rows, timingRow{t})
		case t.Kind != "" && t.Queue == charted:
			kinds.Rows = append(kinds.Rows, timingRow{t})
		}
	}
	if len(queues.Rows) == 0 {
		return nil
	}
	return []timingTable{queues, kinds}
}
