package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/queue/queue/internal/engine"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// SkipMissed is the [Schedule.CatchUp] that runs no tick over a minute late.
const SkipMissed = -1

// Schedule inserts a job at each tick of a cron expression: one job, however many
// pools run. Schedules are stored, so a restart loses no tick.
type Schedule struct {
	// Name identifies the schedule.
	Name string
	// Cron is five fields ("30 2 * * MON-FRI"), a descriptor such as "@daily", or
	// "@every 90s".
	Cron string
	// Payload is the job to insert. Give it options with [With].
	Payload Payload
	// Location is the time zone of Cron: one from [time.LoadLocation], since every
	// process must agree on it. The default is UTC.
	Location *time.Location
	// CatchUp is how many of the ticks missed during downtime run, up to 10,000:
	// the latest ones. The default is 1. See also [SkipMissed].
	CatchUp int
}

// stored checks a schedule, and names it in any error.
func (s Schedule) stored() (model.Schedule, error) {
	out := model.Schedule{Name: s.Name, Cron: s.Cron, Location: s.Location.String(), CatchUp: cmp.Or(s.CatchUp, 1)}
	var p problems
	p.add(model.CheckName("name", s.Name, maxGroup))
	if !portable(cmp.Or(s.Location, time.UTC)) {
		p.addf("other processes cannot load the Location %q by name; use time.LoadLocation with a name like \"Europe/Berlin\"", out.Location)
	} else {
		_, err := engine.Timing(out)
		p.add(err)
	}
	if s.CatchUp < SkipMissed || s.CatchUp > 10_000 {
		p.addf("CatchUp must be SkipMissed or from 1 to 10000, not %d", s.CatchUp)
	}
	job, err := prepareTemplate(s.Payload, nil)
	if p.add(err); err == nil {
		out.Spec, out.Payload = *job.Spec, string(job.Payload)
	}
	for i, err := range p {
		p[i] = fmt.Errorf("schedule %.80q: %w", s.Name, err)
	}
	return out, errors.Join(p...)
}

// portable reports whether another process gets the same zone from its name.
func portable(location *time.Location) bool {
	loaded, err := time.LoadLocation(location.String())
	if err != nil || loaded == time.Local {
		return false
	}
	for month := range 12 {
		at := time.Now().AddDate(0, month, 0)
		if at.In(loaded).Format("-070000") != at.In(location).Format("-070000") {
			return false
		}
	}
	return true
}

// prepareTemplate prepares a job that is stored to be inserted later, many times.
func prepareTemplate(p Payload, opts []InsertOption) (model.NewJob, error) {
	job, err := (&preparer{opts: opts}).prepare(p)
	if err == nil {
		err = checkTemplate(job.Spec)
	}
	return job, err
}

func checkTemplate(spec *model.Spec) error {
	switch {
	case !spec.RunAt.IsZero():
		return errors.New("RunAt does not suit a job that is inserted again and again; use Delay")
	case spec.HasDependencies():
		return errors.New("After, AfterEnd and Before do not suit a job that is inserted later, when those jobs may be gone")
	}
	return nil
}

// declare checks the schedules of a Config.
func declare(p *problems, schedules []Schedule) map[string]model.Schedule {
	declared := map[string]model.Schedule{}
	for _, s := range schedules {
		if _, twice := declared[s.Name]; twice {
			p.addf("schedule %.80q is declared twice", s.Name)
		}
		stored, err := s.stored()
		p.add(err)
		declared[s.Name] = stored
	}
	return declared
}

var errDeclared = errors.New("a running pool declares it in its Config; change it there")

// SetSchedule creates or replaces a schedule, which any pool then fires. Its next
// tick is kept unless Cron or Location changed, so it is safe to call at every start.
func SetSchedule(ctx context.Context, db DB, schedule Schedule) error {
	return command(ctx, db, "set schedule", func(s store.Schema, db store.DB) error {
		stored, err := schedule.stored()
		if err != nil {
			return err
		}
		set, err := engine.PutSchedule(ctx, s, db, stored, 0)
		if err == nil && !set {
			return fmt.Errorf("schedule %q: %w", schedule.Name, errDeclared)
		}
		return err
	})
}

// DeleteSchedule removes a schedule. Jobs that it has inserted stay.
func DeleteSchedule(ctx context.Context, db DB, name string) error {
	return command(ctx, db, fmt.Sprintf("delete schedule %.80q", name), func(s store.Schema, db store.DB) error {
		if !model.Storable(name) {
			return ErrNotFound
		}
		deleted, existed, err := s.DeleteSchedule(ctx, db, name)
		switch {
		case err != nil || deleted:
			return err
		case existed:
			return errDeclared
		}
		return ErrNotFound
	})
}

// RunSchedule inserts a schedule's job now, with the present time as its Tick. The schedule's own
// ticks stay as they are.
func RunSchedule(ctx context.Context, db DB, name string) (Inserted, error) {
	return query(ctx, db, fmt.Sprintf("run schedule %.80q", name), func(s store.Schema, db store.DB) (Inserted, error) {
		if !model.Storable(name) {
			return Inserted{}, ErrNotFound
		}
		inserted, err := s.RunSchedule(ctx, db, name)
		if inserted == nil {
			return Inserted{}, cmp.Or(err, ErrNotFound)
		}
		return *inserted, nil
	})
}

// ScheduleInfo describes a stored schedule.
type ScheduleInfo struct {
	Name     string    `json:"name"`
	Cron     string    `json:"cron"`
	Location string    `json:"location"`
	CatchUp  int       `json:"catch_up"`
	Kind     string    `json:"kind"`
	Queue    string    `json:"queue"`
	NextTick time.Time `json:"next_tick"`
	LastTick time.Time `json:"last_tick,omitzero"`
	// LastJobID is the latest job that it inserted or, if that was a duplicate, the job that had its key.
	// LastJobState is that job's state, and is empty once the job has been pruned or deleted.
	LastJobID    int64 `json:"last_job_id,omitzero"`
	LastJobState State `json:"last_job_state,omitzero"`
	// Declared says that it comes from a [Config]. Such a schedule is Active, and
	// fires, only while a pool that declares it runs.
	Declared bool `json:"declared"`
	Active   bool `json:"active"`
}

// Schedules lists the stored schedules, by name.
func Schedules(ctx context.Context, db DB) ([]ScheduleInfo, error) {
	return query(ctx, db, "list schedules", func(s store.Schema, db store.DB) ([]ScheduleInfo, error) {
		return store.Schedules[ScheduleInfo](ctx, s, db)
	})
}
