package cron_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/queue/queue/internal/cron"
)

// FuzzParse requires that an expression is either refused by name, or has ticks that move
// forward, that Due agrees on, and that are what its numbers say.
func FuzzParse(f *testing.F) {
	for i, expr := range []string{
		"", "* * * * *", "30 2 * * *", "*/15 9-17 * * 1-5", "5/20 1,13 1-31/10 2-12/5 0", "0 0 29 2 *", "0 0 31 2 *", "0 0 13 * 5",
		"0 22-2 * * fri-mon", "0 0 L-2,15W,LW * ?", "0 0 * january MON#2,5L", "*/60 */24 * * 7", "1,,2 * * * *", "*-5 * * * *",
		" 0\t0 * * *\r\n", "\ufeff0 0 * * *", "TZ=UTC 0 0 * * *", "@daily", "@reboot", "@every 1h30m", "@every 2562047h", "@every -1s",
	} {
		f.Add(expr, uint32(1_774_742_400+i*3600), uint8(i)) // around a change of Europe's clocks
	}
	var zones []*time.Location
	for _, name := range []string{"UTC", "Europe/Berlin", "America/Havana", "Australia/Lord_Howe", "Pacific/Apia"} {
		zone, err := time.LoadLocation(name)
		require.NoError(f, err)
		zones = append(zones, zone)
	}

	f.Fuzz(func(t *testing.T, expr string, seconds uint32, zone uint8) {
		schedule, err := cron.Parse(expr, zones[int(zone)%len(zones)])
		if err != nil {
			require.ErrorContains(t, err, fmt.Sprintf("cron expression %q: ", expr))
			return
		}
		start := time.Unix(int64(seconds), 0).UTC()
		first := schedule.Next(start)
		second := schedule.Next(first)
		require.True(t, first.After(start) && second.After(first), "after %v come %v and %v", start, first, second)
		due, next := schedule.Due(first, second, 2)
		require.Equal(t, []time.Time{first, second}, due)
		require.Equal(t, schedule.Next(second), next)

		inUTC, err := cron.Parse(expr, nil)
		require.NoError(t, err)
		if want, ok := nextByNumbers(expr, start); ok {
			require.Equal(t, want, inUTC.Next(start))
		}
	})
}

// nextByNumbers finds the next tick in UTC without the parser. It reports false for
// an expression that has more than numbers, lists, ascending ranges and steps.
func nextByNumbers(expr string, after time.Time) (time.Time, bool) {
	fields := strings.Fields(expr)
	if len(fields) != 5 {
		return time.Time{}, false
	}
	var sets [5]map[int]bool
	for i, bounds := range [][2]int{{0, 59}, {0, 23}, {1, 31}, {1, 12}, {0, 7}} {
		if sets[i] = numbersOf(fields[i], bounds[0], bounds[1]); sets[i] == nil {
			return time.Time{}, false
		}
	}
	minutes, hours, dates, months, weekdays := sets[0], sets[1], sets[2], sets[3], sets[4]
	weekdays[0] = weekdays[0] || weekdays[7]
	for _, field := range []string{fields[2], fields[4]} {
		if field != "*" && strings.Contains(field, "*") { // crons disagree on whether this restricts the day
			return time.Time{}, false
		}
	}

	const day = 24 * time.Hour
	for date := after.Truncate(day); ; date = date.Add(day) {
		onDate, onWeekday := dates[date.Day()], weekdays[int(date.Weekday())]
		runs := onDate || onWeekday
		if fields[2] == "*" || fields[4] == "*" {
			runs = onDate && onWeekday
		}
		for t := date; runs && months[int(date.Month())] && t.Sub(date) < day; t = t.Add(time.Minute) {
			if t.After(after) && hours[t.Hour()] && minutes[t.Minute()] {
				return t, true
			}
		}
	}
}

var numericItem = regexp.MustCompile(`^(?:\*|(\d+)(?:-(\d+))?)(?:/(\d+))?$`)

// numbersOf returns the values that a field names, or nil if it is not purely numeric.
func numbersOf(field string, lowest, highest int) map[int]bool {
	numberOr := func(text string, otherwise int) int {
		if n, err := strconv.Atoi(text); err == nil {
			return n
		}
		return otherwise
	}
	set := map[int]bool{}
	for item := range strings.SplitSeq(field, ",") {
		parts := numericItem.FindStringSubmatch(item)
		if parts == nil {
			return nil
		}
		from, to, step := numberOr(parts[1], lowest), numberOr(parts[2], highest), numberOr(parts[3], 1)
		if parts[1] == item {
			to = from
		}
		if from > to {
			return nil
		}
		for n := from; n <= to; n += step {
			set[n] = true
		}
	}
	return set
}
