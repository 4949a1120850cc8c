// Bench measures the library beside River, on a PostgreSQL server that it
// starts itself, and prints a Markdown table.
//
//	go run . -out results.json                     # everything
//	go run . -only workoff -peers=false -runs 1    # for tuning
//	go run . -render results.json                  # rewrite the pages and the chart
//
// README.md has the methods. To add a scenario, add a file like scenario_wal.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"
	"strings"
	"syscall"
)

// options say what to measure, and how much of it.
type options struct {
	only, variants regexp.Regexp
	runs, soakRuns int
	scale          float64
	peers          bool
	settings       map[string]string
	out            string
	// uncut lets every measurement finish, so that a test does not depend on speed.
	uncut bool
}

func main() {
	log.SetFlags(log.Ltime)
	serveIfWorker()
	if err := command(); err != nil {
		log.Fatal("bench: ", err)
	}
}

func command() error {
	o := options{settings: serverSettings()}
	flag.TextVar(&o.only, "only", regexp.MustCompile(""), "run the scenarios whose names match this `regexp`")
	flag.TextVar(&o.variants, "variants", regexp.MustCompile(""), "within them, measure the variants that match this `regexp`")
	flag.IntVar(&o.runs, "runs", 0, "measurements of each variant (default 3 where River takes part, and 1 elsewhere)")
	flag.IntVar(&o.soakRuns, "soak-runs", 1, "the same for the soaks; 0 skips them")
	flag.Float64Var(&o.scale, "scale", 1, "multiply counts and durations by this")
	flag.BoolVar(&o.peers, "peers", true, "measure River too")
	flag.StringVar(&o.out, "out", "", "write JSON to this `file`, keeping its other scenarios")
	flag.Func("set", "a PostgreSQL setting, as `name=value`; may be repeated", func(s string) error {
		name, value, ok := strings.Cut(s, "=")
		if !ok {
			return errors.New("want name=value")
		}
		o.settings[name] = value
		return nil
	})
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`; samples are tagged by variant, or as seed")
	render := flag.String("render", "", "measure nothing, and write the figures of this JSON `file` into README.md and ../docs")
	list := flag.Bool("list", false, "list the scenarios and their variants")
	flag.Parse()

	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; see -help", flag.Arg(0))
	case o.runs < 0 || o.soakRuns < 0 || !(o.scale > 0):
		return errors.New("-scale must be positive, and -runs and -soak-runs not negative")
	case *list:
		listScenarios()
		return nil
	case *render != "":
		return renderPages(*render)
	}
	rep, err := measure(&o, *profile)
	if len(rep.Scenarios) > 0 {
		fmt.Print(fullTable(rep.findings()), "\n", rep.places())
	}
	return err
}

func measure(o *options, profile string) (report, error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if profile != "" {
		f, err := os.Create(profile)
		if err != nil {
			return report{}, err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return report{}, err
		}
		defer pprof.StopCPUProfile()
	}
	return runScenarios(ctx, o)
}

func listScenarios() {
	for _, s := range scenarios {
		var names []string
		for _, v := range s.variants {
			names = append(names, v.name)
		}
		fmt.Printf("%-18s %s\n", s.name, strings.Join(names, "; "))
	}
}
