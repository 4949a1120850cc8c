package queue

import (
	"errors"
	"slices"
	"time"

	"github.com/queue/queue/internal/model"
)

const (
	defaultQueue       = "default"
	maxName            = 128 // bytes in a kind, or the name of a queue
	maxGroup           = 255 // in the name of a group, a schedule, a tag, a step or a signal
	maxTags            = 100
	maxAttempts        = 1_000_000
	defaultMaxAttempts = 25
)

// InsertOption changes how a job is inserted. Where two conflict, the later wins.
type InsertOption func(*insertOptions)

// OnQueue puts the job on the named queue. The default is "default".
func OnQueue(name string) InsertOption { return func(o *insertOptions) { o.queue = name } }

// Priority sets the job's priority, from -4 to 4. Higher runs first; the default is 0.
func Priority(n int) InsertOption {
	return func(o *insertOptions) { o.priority, o.hasPriority = n, true }
}

// Delay makes the job due d after it is inserted, by the database's clock.
func Delay(d time.Duration) InsertOption {
	return func(o *insertOptions) { o.delay, o.runAt, o.hasDueTime = max(d, 0), time.Time{}, true }
}

// RunAt makes the job due at t. The zero time means now.
func RunAt(t time.Time) InsertOption {
	return func(o *insertOptions) { o.delay, o.runAt, o.hasDueTime = 0, t, true }
}

// MaxAttempts sets how often the job may be attempted. The default is 25.
func MaxAttempts(n int) InsertOption {
	return func(o *insertOptions) { o.maxAttempts, o.hasMaxAttempts = n, true }
}

// Expires starts no attempt later than d after the insert; the job is cancelled
// instead. An attempt that is already running may finish.
func Expires(d time.Duration) InsertOption {
	return func(o *insertOptions) { o.expires, o.hasExpiry = d, true }
}

// Unique inserts nothing if an unfinished job of the kind has this key. The exception is a
// handler that inserts under its own job's key, with the handler's context. The new job is
// then the key's successor, and starts once the handler's job has ended.
func Unique(key string) InsertOption {
	return func(o *insertOptions) { o.mode, o.key, o.period = model.KeyUnique, key, 0 }
}

// UniqueFor inserts nothing if a job of the kind was inserted with this key less than d
// ago, even if that job has since finished or been deleted.
func UniqueFor(key string, d time.Duration) InsertOption {
	return func(o *insertOptions) { o.mode, o.key, o.period = model.KeyWindow, key, d }
}

// Debounce makes the job due d from now. If a job of the kind with this key has not
// yet started, that one takes the new payload instead and, unless it is already due,
// the new time. A key runs one job at a time, and its newest payload runs last.
//
// It cannot be combined with [Delay] or [RunAt].
func Debounce(key string, d time.Duration) InsertOption {
	return func(o *insertOptions) { o.mode, o.key, o.period = model.KeyDebounce, key, max(d, 0) }
}

// MaxWait bounds how long [Debounce] can put a job off: it is due at the latest d after
// the first insert of its key. Without it, inserts that never pause never let it run.
func MaxWait(d time.Duration) InsertOption {
	return func(o *insertOptions) { o.maxWait, o.hasMaxWait = d, true }
}

// Group puts the job in a group, such as a tenant or an account. Groups take
// turns, and a queue's [Limits] can apply to each. The empty name means none.
func Group(name string) InsertOption {
	return func(o *insertOptions) { o.group, o.hasGroup = name, true }
}

// Tag labels the job, so that [Filter] can find it by something that the business knows, such as
// "user:7". A job can have up to 100 tags of up to 255 bytes each. Several Tag options add up.
func Tag(tags ...string) InsertOption {
	return func(o *insertOptions) { o.extras.Tags = slices.Concat(o.extras.Tags, tags) }
}

type insertOptions struct {
	extras                  model.Extras
	onFailure               *Payload // prepared only once the options are complete
	queue, group            string
	priority, maxAttempts   int
	delay, expires, maxWait time.Duration
	period                  time.Duration // of UniqueFor or Debounce
	runAt                   time.Time
	mode                    model.KeyMode
	key                     string

	// Which options were given, where the value alone cannot tell a choice from a default.
	hasPriority, hasMaxAttempts, hasDueTime, hasGroup, hasExpiry, hasMaxWait bool
}

func (o *insertOptions) apply(opts []InsertOption) {
	for _, opt := range opts {
		if opt != nil {
			opt(o)
		}
	}
}

// check reports every broken rule. The SQL function insert keeps the same rules.
func (o *insertOptions) check() error {
	var p problems
	p.add(model.CheckName("queue name", o.queue, maxName))
	if o.group != "" {
		p.add(model.CheckName("group", o.group, maxGroup))
	}
	if o.priority < model.MinPriority || o.priority > model.MaxPriority {
		p.addf("Priority must be from %d to %d, not %d", model.MinPriority, model.MaxPriority, o.priority)
	}
	if o.maxAttempts < 1 || o.maxAttempts > maxAttempts {
		p.addf("MaxAttempts must be from 1 to %d, not %d", maxAttempts, o.maxAttempts)
	}
	if !o.runAt.IsZero() && (o.runAt.Unix() < 0 || o.runAt.UTC().Year() > 9998) {
		p.addf("RunAt must be between the years 1970 and 9998, not %v", o.runAt)
	}
	if o.hasExpiry && o.expires <= max(o.firstDelay(), time.Until(o.runAt)) {
		p.addf("with Expires(%v) the job would expire before it is due; expiry counts from the insert", o.expires)
	}
	if o.mode != "" && o.key == "" {
		p.addf("the unique key is empty")
	}
	if o.mode == model.KeyWindow && o.period <= 0 {
		p.addf("the period of UniqueFor must be positive, not %v", o.period)
	}
	if o.mode == model.KeyDebounce && (o.delay > 0 || !o.runAt.IsZero()) {
		p.addf("give only one of Delay, RunAt and Debounce, since each says when the job is due")
	}
	if len(o.extras.Tags) > maxTags {
		p.addf("a job can have %d tags, not %d", maxTags, len(o.extras.Tags))
	}
	for _, tag := range o.extras.Tags[:min(len(o.extras.Tags), maxTags)] {
		p.add(model.CheckName("tag", tag, maxGroup))
	}
	if o.mode == model.KeyDebounce && o.extras.HasDependencies() {
		p.addf("Debounce cannot be combined with After, AfterEnd or Before, since it replaces only the payload")
	}
	if o.hasMaxWait && (o.mode != model.KeyDebounce || o.maxWait <= 0 || o.maxWait < o.period) {
		p.addf("MaxWait(%v) needs Debounce, and must be positive and at least as long as its delay", o.maxWait)
	}
	return errors.Join(p...)
}

func (o *insertOptions) firstDelay() time.Duration {
	if o.mode == model.KeyDebounce {
		return o.period
	}
	return o.delay
}

func (o *insertOptions) spec(kind string) model.Spec {
	spec := model.Spec{
		Kind: kind, Queue: o.queue, Group: o.group, Priority: int64(o.priority), MaxAttempts: int64(o.maxAttempts),
		RunAt: o.runAt.UTC(), Delay: o.firstDelay().Microseconds(), KeyMode: o.mode, Extras: o.extras,
	}
	if o.hasExpiry {
		spec.Expires = max(o.expires.Microseconds(), 1)
	}
	if o.mode != "" {
		spec.Key = model.HashKey(o.mode, kind, o.key)
	}
	if o.mode == model.KeyWindow {
		spec.Period = max(o.period.Microseconds(), 1)
	}
	if o.hasMaxWait {
		spec.MaxWait = max(o.maxWait.Microseconds(), 1)
	}
	return spec
}
