package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// A report is the JSON file. The table and the chart are drawn from it alone.
type report struct {
	Scenarios []result `json:"scenarios"`
}

// A result is one scenario, measured at one sitting.
type result struct {
	Name        string      `json:"name"`
	Order       int         `json:"order"`
	Method      string      `json:"method"`
	Began       time.Time   `json:"began"`
	Seconds     int         `json:"seconds"`
	Runs        int         `json:"runs"`
	Scale       float64     `json:"scale"`
	Environment environment `json:"environment"`
	Rows        []finding   `json:"rows"`
	// Variants has every figure taken, by variant and metric.
	Variants map[string]map[string]stat `json:"variants"`
}

// A finding is a row with its figures. Ratio and Met are absent if the row's
// baselines were not measured.
type finding struct {
	Title     string   `json:"title"`
	Ours      figure   `json:"ours"`
	Baselines []figure `json:"baselines,omitzero"` // the best first
	Ratio     *float64 `json:"ratio,omitzero"`     // of the medians, to the best baseline
	Target    target   `json:"target,omitzero"`
	Relative  bool     `json:"relative"` // the target is for the ratio
	Met       *bool    `json:"met,omitzero"`
}

// againstRiver reports whether the row has a ratio, and that ratio is to River.
func (f finding) againstRiver() bool {
	return f.Ratio != nil && *f.Ratio > 0 && strings.HasPrefix(f.Baselines[0].Variant, riverTuned)
}

type figure struct {
	Variant string `json:"variant"`
	Metric  string `json:"metric"`
	stat
	// CutOff is the time limit in seconds, if any run reached it.
	CutOff float64 `json:"cut_off,omitzero"`
}

// A target is a bound. The zero target is none.
type target struct {
	Op    string  `json:"op"`
	Value float64 `json:"value"`
}

func atLeast(v float64) target { return target{"≥", v} }
func atMost(v float64) target  { return target{"≤", v} }
func below(v float64) target   { return target{"<", v} }

func (t target) lowerIsBetter() bool { return t.Op == "≤" || t.Op == "<" }

func (t target) met(v float64) bool {
	if v == t.Value {
		return t.Op != "<"
	}
	return v < t.Value == t.lowerIsBetter()
}

func summarize(s scenario, samples map[string][]sample) result {
	res := result{Name: s.name, Order: s.order, Method: s.method, Variants: map[string]map[string]stat{}}
	for name, runs := range samples {
		values := map[string][]float64{}
		for _, run := range runs {
			for metric, v := range run {
				values[metric] = append(values[metric], v)
			}
		}
		res.Variants[name] = map[string]stat{}
		for metric, v := range values {
			res.Variants[name][metric] = newStat(v)
		}
	}
	for _, r := range s.rows {
		if f, ok := res.find(r); ok {
			res.Rows = append(res.Rows, f)
		}
	}
	return res
}

func (res result) figure(variant, metric string) (figure, bool) {
	s, ok := res.Variants[variant][metric]
	return figure{variant, metric, s, res.Variants[variant][cutOff].Max}, ok
}

// find fills in a row, if its variant was measured.
func (res result) find(r row) (finding, bool) {
	own, ok := res.figure(r.variant, r.metric)
	f := finding{Title: r.title, Ours: own, Target: r.target, Relative: len(r.baselines) > 0}
	for _, name := range r.baselines {
		if base, ok := res.figure(name, cmp.Or(r.baseMetric, r.metric)); ok {
			base.Variant = cmp.Or(r.baseLabel, name)
			f.Baselines = append(f.Baselines, base)
		}
	}
	slices.SortStableFunc(f.Baselines, func(a, b figure) int {
		if r.target.lowerIsBetter() {
			return cmp.Compare(a.Median, b.Median)
		}
		return cmp.Compare(b.Median, a.Median)
	})

	judged := own.Median
	if f.Relative {
		if len(f.Baselines) == 0 || f.Baselines[0].Median == 0 {
			return f, ok
		}
		judged /= f.Baselines[0].Median
		f.Ratio = &judged
	}
	if r.target != (target{}) {
		f.Met = new(r.target.met(judged))
	}
	return f, ok
}

// merge adds a result, in place of any earlier one of its scenario.
func (r *report) merge(res result) {
	r.Scenarios = append(slices.DeleteFunc(r.Scenarios, func(old result) bool { return old.Name == res.Name }), res)
	slices.SortStableFunc(r.Scenarios, func(a, b result) int { return cmp.Compare(a.Order, b.Order) })
}

func readReport(path string) (report, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return report{}, err
	}
	var r report
	if err := json.Unmarshal(text, &r); err != nil {
		return report{}, fmt.Errorf("%s: %w", path, err)
	}
	if len(r.Scenarios) == 0 {
		return report{}, fmt.Errorf("%s holds no results", path)
	}
	return r, nil
}

func (r report) write(path string) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	// By renaming, so that a run that is killed leaves the earlier results whole.
	if err := os.WriteFile(path+".new", append(text, '\n'), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
