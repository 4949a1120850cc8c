package cron_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata" // the host may have no zone files

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue/internal/cron"
)

const layout = "2006-01-02 15:04 -0700"

func parse(t *testing.T, expr, zone string) (cron.Schedule, *time.Location) {
	t.Helper()
	loc, err := time.LoadLocation(zone)
	require.NoError(t, err)
	s, err := cron.Parse(expr, loc)
	require.NoError(t, err)
	return s, loc
}

func TestParseRefuses(t *testing.T) {
	t.Parallel()
	for expr, want := range map[string]string{
		"":                    "empty",
		"* * * * * *":         "5 fields",
		"* * * *":             "and has 4",
		"0 0 12 * * ?":        "no field for seconds",
		"60 * * * *":          `the minute "60" is not valid; use 0 to 59`,
		"0 1,24 * * *":        `the hour "24" is not valid`,
		"H * * * *":           `the minute "H" is not valid`,
		"*/0 * * * *":         `the minute "*/0" is not valid`,
		"*-5 * * * *":         `the minute "*-5" is not valid`,
		"0 0 0 * *":           `the day of month "0" is not valid`,
		"0 0 L/2 * *":         `the day of month "L/2" is not valid`,
		"0 0 1 Janvier *":     `the month "Janvier" is not valid`,
		"0 0 * * mon#6":       `the weekday "mon#6" is not valid`,
		"0 0 * * L":           `the weekday "L" is not valid`,
		"*/90 * * * *":        "step over 60",
		"0 */48 * * *":        "@every 48h",
		"@reboot":             "when your program starts",
		"@often":              "the descriptors are",
		"@daily 5":            "the descriptors are",
		"@every":              "needs a duration",
		"@every day":          "needs a duration",
		"@every 1M":           "needs a duration",
		"0 0 30W 2 *":         "never fires",
		"0 0 L-29 2 *":        "never fires",
		"@every 999ms":        "at least 1s",
		"@every -1h":          "at least 1s",
		"TZ=UTC @daily":       "Location",
		" CRON_TZ=UTC @daily": "Location",
		"0 0 30 2 *":          "never fires",
		"0 0 31 4,6 *":        "never fires",
		", * * * *":           "never fires",
		"0 0 * * ,":           "never fires",
		"@manual":             "never fires",
	} {
		_, err := cron.Parse(expr, time.UTC)
		assert.ErrorContains(t, err, want, expr)
	}
	_, err := cron.Parse(strings.Repeat("1,", 600)+"1 * * * *", time.UTC)
	assert.ErrorContains(t, err, "longer than 1024 characters")
}

func TestOtherSpellings(t *testing.T) {
	t.Parallel()
	for typed, plain := range map[string]string{
		"0 */24 * * *":           "0 0 * * *",
		"*/60 * * * *":           "0 * * * *",
		"30/30 9-17/12,20 * * *": "30 9,20 * * *",
		"0 0 */31 */12 *":        "0 0 1 1 *",
		"0 0 * * */7":            "0 0 * * 0",
		"@DAILY":                 "0 0 * * *",
		"@Weekly":                "0 0 * * 0",
		"@EVERY 1H":              "@every 60m",
		"0 9 ? * Monday-Friday":  "0 9 * * 1-5",
		"0 9 * * tues,THURS":     "0 9 * * 2,4",
		"0 9 * * sat-sun":        "0 9 * * 0,6",
		"0 0 1 July,sept ?":      "0 0 1 7,9 *",
		"0 0 * * 5L":             "0 0 * * 5#L",
		"0 0 * * friL":           "0 0 * * 5#L",
		"0 0 * * sunday#1":       "0 0 * * 7#1",
		"05 08 l * *":            "5 8 L * *",
	} {
		got, _ := parse(t, typed, "UTC")
		want, _ := parse(t, plain, "UTC")
		tick := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
		for range 20 {
			require.Equal(t, want.Next(tick), got.Next(tick), typed)
			tick = want.Next(tick)
		}
	}
}

func TestDaysCountedWithinTheMonth(t *testing.T) {
	t.Parallel()
	// Each row gives the day, month and weekday fields, then the first dates from 2027 on.
	for days, dates := range map[string]string{
		"L * *":           "2027-01-31 2027-02-28 2027-03-31 2027-04-30",
		"L 2 *":           "2027-02-28 2028-02-29",
		"15,L * *":        "2027-01-15 2027-01-31 2027-02-15",
		"L-2 * *":         "2027-01-29 2027-02-26",
		"LW * *":          "2027-01-29 2027-02-26 2027-03-31",
		"15W 5,6,8 *":     "2027-05-14 2027-06-15 2027-08-16",
		"1W 5 *":          "2027-05-03",
		"31W * *":         "2027-01-29 2027-03-31 2027-05-31 2027-07-30",
		"* * MON#2":       "2027-01-11 2027-02-08 2027-03-08",
		"* * THU#1,THU#3": "2027-01-07 2027-01-21 2027-02-04",
		"* * FRI#5":       "2027-01-29 2027-04-30",
		"* * SUN#L":       "2027-01-31 2027-02-28 2027-03-28",
		"* 2 MON#5":       "2044-02-29 2072-02-29 2112-02-29",
		"L * MON#1":       "2027-01-04 2027-01-31 2027-02-01",
	} {
		s, loc := parse(t, "30 23 "+days, "America/New_York")
		tick := time.Date(2027, 1, 1, 0, 0, 0, 0, loc)
		for date := range strings.FieldsSeq(dates) {
			tick = s.Next(tick)
			assert.Equal(t, date+" 23:30", tick.Format("2006-01-02 15:04"), days)
		}
	}
}

func TestNilLocationIsUTC(t *testing.T) {
	t.Parallel()
	s, err := cron.Parse("@daily", nil)
	require.NoError(t, err)
	assert.Equal(t, time.Unix(86400, 0).UTC(), s.Next(time.Unix(0, 0)))
}

func TestNext(t *testing.T) {
	t.Parallel()
	// Each row gives a start, then the ticks that follow it.
	for _, tc := range [][]string{
		{"UTC", "@weekly", "2027-01-01 00:00 +0000", "2027-01-03 00:00 +0000", "2027-01-10 00:00 +0000"},
		{"UTC", "0 0 * * 7", "2027-01-01 00:00 +0000", "2027-01-03 00:00 +0000"},
		{"UTC", "0 0 13 * fri", "2027-01-01 00:00 +0000", "2027-01-08 00:00 +0000", "2027-01-13 00:00 +0000"},
		{"UTC", "0 0 30 2 mon", "2027-01-01 00:00 +0000", "2027-02-01 00:00 +0000"},
		{"Europe/Berlin", "0 0 29 2 *", "2096-02-29 00:00 +0100", "2104-02-29 00:00 +0100"},
		{"Europe/Berlin", "@daily", "2040-12-30 00:00 +0100", "2040-12-31 00:00 +0100", "2041-01-01 00:00 +0100"},
		{"Europe/Berlin", "0,30 2,3 * * *", "2027-03-28 00:00 +0100", "2027-03-28 03:00 +0200", "2027-03-28 03:30 +0200"},
		{"Europe/Berlin", "30 2 * * *", "2027-10-31 00:00 +0200", "2027-10-31 02:30 +0200", "2027-11-01 02:30 +0100"},
		{"America/New_York", "30 2 * * *", "2027-03-13 02:30 -0500", "2027-03-14 03:00 -0400", "2027-03-15 02:30 -0400"},
		{"America/New_York", "30 1 * * *", "2027-11-07 01:10 -0500", "2027-11-08 01:30 -0500"},
		{"America/New_York", "30 0-23 * * *", "2027-11-07 00:30 -0400", "2027-11-07 01:30 -0400", "2027-11-07 01:30 -0500"},
		{"America/New_York", "30 * * * *", "2027-03-14 01:30 -0500", "2027-03-14 03:30 -0400"},
		{"Australia/Lord_Howe", "15 2 * * *", "2027-10-03 00:00 +1030", "2027-10-03 02:30 +1100", "2027-10-04 02:15 +1100"},
		{"Australia/Lord_Howe", "45 1 * * *", "2027-04-04 00:00 +1100", "2027-04-04 01:45 +1100", "2027-04-05 01:45 +1030"},
		{"America/Sao_Paulo", "@daily", "2018-11-03 00:00 -0300", "2018-11-04 01:00 -0200", "2018-11-05 00:00 -0200"},
		{"Pacific/Apia", "0 12 * * *", "2011-12-29 12:00 -1000", "2011-12-31 00:00 +1400", "2011-12-31 12:00 +1400"},
	} {
		s, _ := parse(t, tc[1], tc[0])
		tick, err := time.Parse(layout, tc[2])
		require.NoError(t, err)
		for _, want := range tc[3:] {
			tick = s.Next(tick)
			assert.Equal(t, want, tick.Format(layout), tc[:2])
		}
	}
}

func TestDue(t *testing.T) {
	t.Parallel()
	const century = 36500 * 24 * time.Hour
	const ms, sec = time.Millisecond, time.Second
	first := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, tc := range []struct {
		expr  string
		now   time.Duration
		limit int
		want  []time.Duration // the ticks, then the next one
	}{
		{"@every 1s", century + ms, 2, []time.Duration{century - sec, century, century + sec}},
		{"* * * * *", century, 2, []time.Duration{century - time.Minute, century, century + time.Minute}},
		{"@every 1500ms", 4 * sec, math.MaxInt, []time.Duration{0, 1500 * ms, 3 * sec, 4500 * ms}},
		{"@every 7s", 100 * sec, 0, []time.Duration{105 * sec}},
		{"@hourly", 0, 5, []time.Duration{0, time.Hour}},
		{"@hourly", -sec, 5, []time.Duration{0}},
	} {
		s, _ := parse(t, tc.expr, "UTC")
		ticks, next := s.Due(first, first.Add(tc.now), tc.limit)
		var got []time.Duration
		for _, tick := range append(ticks, next) {
			got = append(got, tick.Sub(first))
		}
		assert.Equal(t, tc.want, got, tc.expr)
	}
}

// pick returns a field that lists a few of the values, or all of them as *.
func pick(r *rand.Rand, values ...int) (field string, matches func(int) bool) {
	if r.IntN(3) == 0 {
		return "*", func(int) bool { return true }
	}
	chosen := []int{values[r.IntN(len(values))], values[r.IntN(len(values))]}
	return fmt.Sprintf("%d,%d", chosen[0], chosen[1]), func(n int) bool { return slices.Contains(chosen, n) }
}

func TestAgainstMinuteWalk(t *testing.T) {
	t.Parallel()
	r := rand.New(rand.NewPCG(1, 2))
	zones := []string{"America/New_York", "Europe/Berlin", "Australia/Lord_Howe", "America/Santiago", "America/Havana", "Pacific/Chatham"}
	for i := range 600 {
		minuteField, minute := pick(r, 0, 1, 15, 30, 45, 59)
		hourField, hour := pick(r, 0, 1, 2, 3, 23)
		domField, dom := pick(r, 1, 5, 9, 28, 31)
		dowField, dow := pick(r, 0, 1, 6)
		expr := strings.Join([]string{minuteField, hourField, domField, "*", dowField}, " ")
		s, loc := parse(t, expr, zones[i%len(zones)])
		matches := func(wall time.Time) bool {
			a, b := dom(wall.Day()), dow(int(wall.Weekday()))
			return minute(wall.Minute()) && hour(wall.Hour()) && (a && b || domField != "*" && dowField != "*" && (a || b))
		}
		wallAt := func(t time.Time) time.Time {
			_, offset := t.In(loc).Zone()
			return t.UTC().Add(time.Duration(offset) * time.Second)
		}

		_, change := time.Date(2024+r.IntN(13), time.Month(1+6*r.IntN(2)), 15, 0, 0, 0, 0, loc).ZoneBounds()
		start, end := change.Add(-48*time.Hour), change.Add(48*time.Hour)
		var want []time.Time
		reached := wallAt(start)
		for now := start.Add(time.Minute); !now.After(end); now = now.Add(time.Minute) {
			fires := false
			for reached.Before(wallAt(now)) {
				reached = reached.Add(time.Minute)
				fires = fires || matches(reached)
			}
			if hourField == "*" {
				fires = matches(wallAt(now))
			}
			if fires {
				want = append(want, now)
			}
		}
		if len(want) == 0 {
			require.True(t, s.Next(start).After(end), "%s in %s", expr, loc)
			continue
		}

		all, _ := s.Due(s.Next(start), end, math.MaxInt)
		require.Equal(t, want, all, "%s in %s", expr, loc)
		now, limit := change.Add(time.Duration(r.Int64N(int64(4*time.Hour)))-2*time.Hour), 1+r.IntN(5)
		if n := slices.IndexFunc(want, now.Before); n > 0 {
			ticks, next := s.Due(want[0], now, limit)
			require.Equal(t, want[max(0, n-limit):n+1], append(ticks, next), "%s in %s at %s", expr, loc, now)
			require.Equal(t, want[n], s.Next(now), "%s in %s at %s", expr, loc, now)
		}
	}
}
