package dashboard

import (
	"fmt"
	"html/template"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/operator"
)

// formats are the functions that templates call. None returns trusted HTML.
func formats(now func() time.Time) template.FuncMap {
	return template.FuncMap{
		"asset":    assetLink,
		"link":     link,
		"number":   func(n reflect.Value) string { return model.Number(n.Int()) }, // an int or an int64
		"duration": duration,
		"clip":     operator.Clip,
		"percent":  operator.Percent,
		"progress": model.DependencyProgress,
		"wait":     operator.DescribeWait,
		"lower":    strings.ToLower,
		"limits":   limitLabels,
		"title":    func(s any) string { return capitalize(fmt.Sprint(s)) },
		"list":     func(items ...string) []string { return items },
		"iso":      func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
		"exact":    func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
		"relative": func(t time.Time) string { return relative(t.Sub(now())) },
	}
}

func capitalize(word string) string { return strings.ToUpper(word[:1]) + word[1:] }

// amount is a count that may be an estimate.
type amount struct {
	N         int64
	Estimated bool
}

func (a *amount) add(b amount) { a.N, a.Estimated = a.N+b.N, a.Estimated || b.Estimated }

// String gives an estimate no more digits than it deserves.
func (a amount) String() string {
	if a.Estimated {
		return "~" + compact(float64(a.N))
	}
	return model.Number(a.N)
}

// compact keeps two significant digits.
func compact(n float64) string {
	n, _ = strconv.ParseFloat(strconv.FormatFloat(n, 'g', 2, 64), 64) // it was just formatted
	suffix := ""
	for _, next := range []string{"k", "M", "B"} {
		if n >= 1000 {
			n, suffix = n/1000, next
		}
	}
	return strconv.FormatFloat(n, 'f', -1, 32) + suffix
}

// duration gives the two largest units.
func duration(d time.Duration) string {
	units := []struct {
		size time.Duration
		name string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}}
	if d >= time.Second && d < 10*time.Second { // where a tenth matters
		return fmt.Sprint(d.Truncate(100*time.Millisecond).Seconds(), "s")
	}
	for i, u := range units {
		if d < u.size {
			continue
		}
		text := fmt.Sprint(int64(d/u.size), u.name)
		if i+1 < len(units) && d%u.size >= units[i+1].size {
			text += fmt.Sprint(" ", int64(d%u.size/units[i+1].size), units[i+1].name)
		}
		return text
	}
	return fmt.Sprint(d.Milliseconds(), "ms")
}

func relative(d time.Duration) string {
	switch d = d.Truncate(time.Second); {
	case d == 0:
		return "now"
	case d > 0:
		return "in " + duration(d)
	}
	return duration(d.Abs()) + " ago"
}

func limitLabels(l queue.Limits) (labels []string) {
	add := func(set bool, format string, args ...any) {
		if set {
			labels = append(labels, fmt.Sprintf(format, args...))
		}
	}
	add(l.Ordered, "ordered")
	add(l.Concurrency > 0, "%d at once", l.Concurrency)
	add(l.Rate.Jobs > 0, "%d per %s", l.Rate.Jobs, duration(l.Rate.Per))
	add(l.GroupConcurrency > 0, "%d at once per group", l.GroupConcurrency)
	add(l.GroupRate.Jobs > 0, "%d per %s per group", l.GroupRate.Jobs, duration(l.GroupRate.Per))
	return labels
}

// lastError is the error that explains a job's state, if one does.
func lastError(job *queue.Info) string {
	if len(job.Errors) == 0 || job.State == queue.StateCompleted {
		return ""
	}
	return job.Errors[len(job.Errors)-1].Message
}
