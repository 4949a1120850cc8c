package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// markdown returns the table, where it was measured, and each scenario's method.
func (r report) markdown() string {
	var b strings.Builder
	b.WriteString("| Scenario | Unit | queue | Compared with | Ratio | Target | Result |\n|---|---|--:|---|--:|--:|---|\n")
	var places []string
	for _, res := range r.Scenarios {
		for _, f := range res.Rows {
			fmt.Fprintf(&b, "| %s |\n", strings.Join(f.cells(), " | "))
		}
		if place := res.place(); !slices.Contains(places, place) {
			places = append(places, place)
		}
	}
	b.WriteString("\nEach figure is a median, with its range. A ratio is to the first figure compared with, which is the better one.\n")
	for _, place := range places {
		fmt.Fprintf(&b, "\n%s\n", place)
	}
	b.WriteString("\n")
	for _, res := range r.Scenarios {
		fmt.Fprintf(&b, "- `%s` (runs: %d): %s\n", res.Name, res.Runs, res.Method)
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
