package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

// runScenarios measures what o selects and returns that. Each scenario is saved
// as it ends, and one that fails does not stop the others.
func runScenarios(ctx context.Context, o *options) (report, error) {
	chosen := o.choose()
	if len(chosen) == 0 {
		return report{}, errors.New("nothing is selected; see -list")
	}
	var measured, saved report
	if o.out != "" {
		var err error
		if saved, err = readReport(o.out); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return report{}, err
		}
	}
	l, err := openLab(ctx, o)
	if err != nil {
		return report{}, err
	}
	defer l.close()
	env, err := describe(ctx, l)
	if err != nil {
		return report{}, err
	}

	var errs []error
	for i, s := range chosen {
		began := time.Now()
		log.Printf("%s (%d of %d)", s.name, i+1, len(chosen))
		samples, err := l.runScenario(ctx, s)
		if err != nil {
			log.Printf("  failed: %v", err)
			errs = append(errs, fmt.Errorf("%s: %w", s.name, err))
			if ctx.Err() != nil {
				break
			}
			continue
		}
		res := summarize(s, samples)
		res.Environment, res.Scale, res.Runs = env, o.scale, o.runsOf(s)
		res.Began, res.Seconds = began.UTC().Truncate(time.Second), int(time.Since(began).Seconds())
		measured.merge(res)
		if o.out != "" {
			saved.merge(res)
			if err := saved.write(o.out); err != nil {
				return measured, err
			}
		}
	}
	return measured, errors.Join(errs...)
}

// choose returns the selected scenarios, with only their selected variants.
func (o *options) choose() (chosen []scenario) {
	for _, s := range scenarios {
		s.variants = slices.DeleteFunc(slices.Clone(s.variants), func(v variant) bool {
			return v.isPeer() && !o.peers || !o.variants.MatchString(v.name)
		})
		if o.only.MatchString(s.name) && len(s.variants) > 0 && o.runsOf(s) > 0 {
			chosen = append(chosen, s)
		}
	}
	return chosen
}

func (o *options) runsOf(s scenario) int {
	switch {
	case s.soak:
		return o.soakRuns
	case o.runs > 0:
		return o.runs
	case slices.ContainsFunc(s.variants, variant.isPeer):
		return 3
	default:
		return 1
	}
}

// runScenario has the variants take turns, so that a slow spell of the machine
// falls on all of them. It returns their samples by name.
func (l *lab) runScenario(ctx context.Context, s scenario) (map[string][]sample, error) {
	samples := map[string][]sample{}
	for run := range l.runsOf(s) {
		for _, v := range s.variants {
			var (
				got sample
				err error
			)
			pprof.Do(ctx, pprof.Labels("variant", s.name+"/"+v.name), func(ctx context.Context) { got, err = l.try(ctx, v, run) })
			if err != nil {
				return nil, fmt.Errorf("%s: %w", v.name, err)
			}
			log.Printf("  %d/%d %-24s %s", run+1, l.runsOf(s), v.name, got)
			samples[v.name] = append(samples[v.name], got)
		}
	}
	return samples, nil
}

func (s sample) String() string {
	var parts []string
	for _, metric := range slices.Sorted(maps.Keys(s)) {
		parts = append(parts, metric+": "+number(s[metric]))
	}
	return strings.Join(parts, "; ")
}
