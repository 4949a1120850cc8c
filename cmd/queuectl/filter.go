package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/model"
)

// filterFlags are the flags that choose jobs.
type filterFlags struct {
	states                        stateList
	kinds, queues, groups, errors []string
	tag, schedule, search         single
	dependenciesOf, dependantsOf  jobID
	olderThan, newerThan          duration
}

func (a *app) addFilter(cmd *cobra.Command) *filterFlags {
	f, flags := &filterFlags{}, cmd.Flags()
	flags.Var(&f.states, "state", "only jobs in these states: "+stateList(queue.States()).String())
	// Not split at commas: names may hold them, and an unset variable must match
	// nothing rather than drop the condition.
	flags.StringArrayVar(&f.kinds, "kind", nil, "only jobs of this `kind` (repeatable)")
	flags.StringArrayVar(&f.queues, "queue", nil, "only jobs on this `queue` (repeatable)")
	flags.StringArrayVar(&f.groups, "group", nil, "only jobs in this `group` (repeatable); '' means in none")
	flags.StringArrayVar(&f.errors, "error", nil, "only jobs whose latest error is this `message`, as queuectl failures prints it (repeatable)")
	flags.Var(&f.tag, "tag", "only jobs with this `tag`")
	flags.Var(&f.schedule, "schedule", "only jobs that this `schedule` inserted")
	flags.Var(&f.search, "search", "only jobs with this `text` in their payload or an error")
	flags.Var(&f.dependenciesOf, "dependencies-of", "only jobs that the job with this id waits for")
	flags.Var(&f.dependantsOf, "dependants-of", "only jobs that wait for the job with this id")
	flags.Var((*positiveDuration)(&f.newerThan), "newer-than", "only jobs inserted within this long, such as 15m")
	flags.Var(&f.olderThan, "older-than", "only jobs inserted longer ago than this, such as 2h or 7d")
	// These fail only for a flag that is not defined above.
	_ = cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(stateList(queue.States()).names(), cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("queue", a.complete(queueNames))
	_ = cmd.RegisterFlagCompletionFunc("kind", a.complete(kindNames))
	_ = cmd.RegisterFlagCompletionFunc("schedule", a.complete(scheduleNames))
	return f
}

func (f *filterFlags) empty() bool { return model.Filter(f.filter()).MatchesAll() }

func (f *filterFlags) filter() queue.Filter {
	return queue.Filter{
		States: f.states, Kinds: f.kinds, Queues: f.queues, Groups: f.groups, Errors: f.errors,
		Tag: string(f.tag), Schedule: string(f.schedule), Contains: string(f.search),
		DependenciesOf: int64(f.dependenciesOf), DependantsOf: int64(f.dependantsOf),
		CreatedBefore: ago(f.olderThan), CreatedAfter: ago(f.newerThan),
	}
}

// warnOfSpaces points out a name that was probably pasted with a space. It cannot drop
// the space, since a name may have one, and a change would then take another name's jobs.
func (a *app) warnOfSpaces(f queue.Filter) {
	for _, name := range slices.Concat(f.Kinds, f.Queues, f.Groups, []string{f.Tag, f.Schedule}) {
		if name != strings.TrimSpace(name) {
			fmt.Fprintf(a.stderr, "queuectl: warning: %q begins or ends with a space, and names must match exactly\n", name)
		}
	}
}

// ago is the zero time for a flag that was not given.
func ago(d duration) time.Time {
	if d == 0 {
		return time.Time{}
	}
	return time.Now().Add(-time.Duration(d))
}

// single is a flag that takes one value. A filter would drop an empty value, or the
// first of two, and so match other jobs than were meant.
type single string

func (s *single) Set(text string) error {
	switch {
	case text == "":
		return errors.New("it cannot be empty")
	case *s != "":
		return errors.New("it can be given only once")
	}
	*s = single(text)
	return nil
}

func (*single) Type() string     { return "string" }
func (s *single) String() string { return string(*s) }

// jobID is a flag that names one job.
type jobID int64

func (id *jobID) Set(text string) error {
	if *id != 0 {
		return errors.New("it can be given only once")
	}
	ids, err := parseIDs([]string{text})
	if err == nil {
		*id = jobID(ids[0])
	}
	return err
}

func (*jobID) Type() string      { return "id" }
func (id *jobID) String() string { return nonzero(int64(*id)) }

// stateList is a flag of states, repeated or separated by commas.
type stateList []queue.State

func (l *stateList) Set(text string) error {
	for name := range strings.SplitSeq(text, ",") {
		state := queue.State(strings.TrimSpace(name))
		if !slices.Contains(queue.States(), state) {
			return fmt.Errorf("the states are %s", stateList(queue.States()))
		}
		*l = append(*l, state)
	}
	return nil
}

func (stateList) Type() string     { return "states" }
func (l stateList) String() string { return strings.Join(l.names(), ", ") }

func (l stateList) names() (names []string) {
	for _, state := range l {
		names = append(names, string(state))
	}
	return names
}

func parseIDs(args []string) ([]int64, error) {
	var ids []int64
	for _, arg := range args {
		id, err := strconv.ParseInt(arg, 10, 64)
		if err != nil || id < 1 {
			return nil, fmt.Errorf("%q is not a job's id", arg)
		}
		ids = append(ids, id)
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}
