package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// headlines are the scenarios whose first rows are on the performance page and
// in the chart. Every other row is in README.md.
var headlines = []string{
	"workoff-20", "workoff-100", "workoff-1000", "snapshot", "tx", "results", "failures", "large", "proxy",
	"insert-many", "insert-unique", "insert-large", "insert-tx", "latency", "wal",
}

// A line is a finding, and the scenario that it is from.
type line struct {
	finding
	scenario string
	headline bool
}

func (r report) findings() (lines []line) {
	for _, res := range r.Scenarios {
		for i, f := range res.Rows {
			lines = append(lines, line{f, res.Name, i == 0 && f.againstRiver() && slices.Contains(headlines, res.Name)})
		}
	}
	return lines
}

func (r report) headlines() []line {
	return slices.DeleteFunc(r.findings(), func(l line) bool { return !l.headline })
}

func (r report) otherLines() []line {
	return slices.DeleteFunc(r.findings(), func(l line) bool { return l.headline })
}

// shortTable is for rows against River, and shows only the best of its variants.
func shortTable(lines []line) string {
	var b strings.Builder
	b.WriteString("| Work | Unit | queue | River | Ratio | Target | Result |\n|---|---|--:|--:|--:|--:|---|\n")
	for _, l := range lines {
		cells := l.cells()
		cells[3] = l.Baselines[0].String()
		fmt.Fprintf(&b, "| %s |\n", strings.Join(cells, " | "))
	}
	return b.String()
}

func fullTable(lines []line) string {
	var b strings.Builder
	b.WriteString("| Scenario | Row | Unit | queue | Compared with | Ratio | Target | Result |\n|---|---|---|--:|---|--:|--:|---|\n")
	for _, l := range lines {
		fmt.Fprintf(&b, "| `%s` | %s |\n", l.scenario, strings.Join(l.cells(), " | "))
	}
	return b.String()
}

// places says where the report was measured.
func (r report) places() string {
	var places []string
	for _, res := range r.Scenarios {
		if place := res.place(); !slices.Contains(places, place) {
			places = append(places, place)
		}
	}
	return strings.Join(places, "\n\n") + "\n"
}

// methods describes each scenario that was measured, and names those that were not.
func (r report) methods() string {
	var b strings.Builder
	for _, res := range r.Scenarios {
		fmt.Fprintf(&b, "- `%s` (runs: %d): %s\n", res.Name, res.Runs, res.Method)
	}
	var missing []string
	for _, s := range scenarios {
		if !slices.ContainsFunc(r.Scenarios, func(res result) bool { return res.Name == s.name }) {
			missing = append(missing, "`"+s.name+"`")
		}
	}
	if missing != nil {
		fmt.Fprintf(&b, "\nThese scenarios have no current figures: %s.\n", strings.Join(missing, ", "))
	}
	return b.String()
}

func (f finding) cells() []string {
	var baselines []string
	for _, base := range f.Baselines {
		baselines = append(baselines, base.Variant+": "+base.String())
	}
	var ratio, goal, verdict string
	if f.Ratio != nil {
		ratio = fmt.Sprintf("%.2f×", *f.Ratio)
	}
	if f.Target != (target{}) {
		goal = f.Target.Op + " " + number(f.Target.Value)
		if f.Relative {
			goal += "×"
		}
	}
	if f.Met != nil {
		verdict = map[bool]string{true: "met", false: "**missed**"}[*f.Met]
	}
	unit, _, _ := strings.Cut(f.Ours.Metric, " for ") // the title says for what
	return []string{f.Title, unit, f.Ours.String(), strings.Join(baselines, "<br>"), ratio, goal, verdict}
}

func (f figure) String() string {
	text := number(f.Median)
	if len(f.Runs) > 1 {
		text += " (" + number(f.Min) + "–" + number(f.Max) + ")"
	}
	if f.CutOff > 0 {
		text += " in its first " + number(f.CutOff) + " s"
	}
	return text
}

func (res result) place() string {
	env := res.Environment
	var settings []string
	for _, name := range slices.Sorted(maps.Keys(env.Settings)) {
		settings = append(settings, name+"="+env.Settings[name])
	}
	text := fmt.Sprintf("Measured on %d cores (%s) and %.0f GiB, shared by the database and the workers: %s, %s, River %s, PostgreSQL %s with `%s`.",
		env.Cores, env.CPU, float64(env.MemoryBytes)/(1<<30), env.OS, env.Go, env.River, env.PostgreSQL, strings.Join(settings, " "))
	if res.Scale != 1 {
		text += fmt.Sprintf(" **Counts and durations were scaled by %g.**", res.Scale)
	}
	return text
}

// number writes v to three significant figures, with commas.
func number(v float64) string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", v), 64)
	text := strconv.FormatFloat(rounded, 'f', -1, 64)
	if math.Abs(rounded) >= 1000 {
		for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
			text = text[:i] + "," + text[i:]
		}
	}
	return text
}
