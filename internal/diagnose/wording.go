package diagnose

import (
	"fmt"
	"time"

	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// spellWait rounds a wait to seconds or, from an hour on, to minutes.
func spellWait(d time.Duration) string {
	if d >= time.Hour {
		return model.Duration(d.Round(time.Minute))
	}
	return model.Duration(max(d, 0).Round(time.Second))
}

// firstFew makes findings of the first three cases, and counts the rest in the last of them.
func firstFew[T any](cases []T, describe func(T) Finding, more string) (found []Finding) {
	const most = 3
	for _, c := range cases[:min(len(cases), most)] {
		found = append(found, describe(c))
	}
	if len(cases) > most {
		found[most-1].Problem += fmt.Sprintf(" %s: at least %d.", more, len(cases)-most)
	}
	return found
}

// andReady ends a sentence with how many of a queue's jobs are ready. A count of 0 is left unsaid.
func andReady(q store.QueueStatus, n int64) string {
	switch {
	case n == 0:
		return ""
	case n > 1 && q.Estimated:
		return fmt.Sprintf(", and about %s ready", jobsAre(roughly(n)))
	}
	return fmt.Sprintf(", and %s ready", jobsAre(n))
}

func jobsAre(n int64) string {
	if n == 1 {
		return "1 job is"
	}
	return model.Number(n) + " jobs are"
}

// roughly keeps two significant digits of an estimate.
func roughly(n int64) int64 {
	unit := int64(1)
	for n/unit >= 100 {
		unit *= 10
	}
	return (n + unit/2) / unit * unit
}

func groupsHave(names []string) string {
	if len(names) == 1 {
		return fmt.Sprintf("group %q has", names[0])
	}
	return fmt.Sprintf("group %q and %d more have", names[0], len(names)-1)
}
