package cron

import (
	"time"

	gocron "github.com/netresearch/go-cron"
)

const (
	wildcard = 1 << 63 // how the parser marks a field written as *
	allHours = 1<<24 - 1
	day      = 24 * time.Hour
)

// A Schedule is a parsed expression. Only one from Parse is usable.
type Schedule struct {
	every time.Duration        // for @every
	spec  *gocron.SpecSchedule // otherwise
	loc   *time.Location
}

// Next returns the first tick strictly after the given time. For @every that
// is one interval later, so pass the previous tick to keep the phase.
func (s Schedule) Next(after time.Time) time.Time {
	switch {
	case s.every > 0:
		return after.Add(s.every).In(s.loc)
	case s.spec.Hour&allHours == allHours:
		return s.nextMatch(after.In(s.loc))
	}
	// UTC stands in for a wall clock, on which each time comes exactly once.
	for wall := after.UTC().Add(s.offset(after)); ; {
		wall = s.nextMatch(wall)
		if tick := s.firstReaches(wall); tick.After(after) {
			return tick
		}
	}
}

// Due returns the latest limit ticks in [first, now], oldest first, and the
// first tick after now. first must be a tick. The cost depends on limit, not
// on how long ago first was.
func (s Schedule) Due(first, now time.Time, limit int) (ticks []time.Time, next time.Time) {
	if first.After(now) {
		return nil, first
	}
	// Look back over a window that doubles until it holds enough ticks.
	for window := time.Second; ; window *= 2 {
		whole := window <= 0 || window >= now.Sub(first) // not positive once it overflows
		switch {
		case whole:
			next = first.In(s.loc)
		case s.every > 0:
			next = first.Add((now.Sub(first) - window).Truncate(s.every)).In(s.loc)
		default:
			next = s.Next(now.Add(-window))
		}
		for ticks = nil; !next.After(now); next = s.Next(next) {
			if ticks = append(ticks, next); len(ticks) > limit {
				ticks = ticks[1:]
			}
		}
		if whole || len(ticks) >= limit {
			return ticks, next
		}
	}
}

// nextMatch returns the first minute after t that matches on t's own clock.
func (s Schedule) nextMatch(t time.Time) time.Time {
	for t = t.Truncate(time.Minute).Add(time.Minute); ; {
		switch hour, minute, _ := t.Clock(); {
		case !s.runsOn(t) || !has(s.spec.Hour, hour):
			t = t.Add(time.Duration(60-minute) * time.Minute)
		case !has(s.spec.Minute, minute):
			t = t.Add(time.Minute)
		default:
			return t
		}
	}
}

// firstReaches returns the first instant at which the local clock shows wall
// or later. time.Date leaves open which side of a clock change it picks.
func (s Schedule) firstReaches(wall time.Time) time.Time {
	before, after := s.offset(wall.Add(-day)), s.offset(wall.Add(day))
	for _, offset := range []time.Duration{before, after} {
		if t := wall.Add(-offset); s.offset(t) == offset {
			return t.In(s.loc)
		}
	}
	jump, _ := wall.Add(-before).In(s.loc).ZoneBounds()
	return jump
}

func (s Schedule) offset(t time.Time) time.Duration {
	_, seconds := t.In(s.loc).Zone()
	return time.Duration(seconds) * time.Second
}

func has(set uint64, n int) bool { return set>>n&1 == 1 }
