package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// Publish inserts one job for each subscription to p's kind, and reports on them in the order of
// the subscriptions' names. With no subscription it inserts nothing, and returns no results. Like
// [Insert], it takes effect when db's transaction commits.
//
// The options apply to each job, and a unique key to each subscription separately. Every
// subscription has its own queue, so [OnQueue] is refused.
func Publish(ctx context.Context, db DB, p Payload, opts ...InsertOption) ([]Inserted, error) {
	pr := preparer{opts: opts}
	job, err := pr.prepare(p)
	return query(ctx, db, "publish"+label(pr.kind), func(s store.Schema, db store.DB) ([]Inserted, error) {
		if err != nil {
			return nil, err
		}
		var given insertOptions
		if own, ok := p.(optioned); ok {
			given.apply(own.opts)
		}
		if given.apply(opts); given.queue != "" {
			return nil, errors.New("each subscription has its own queue, so give OnQueue to Subscription instead")
		}
		if err := checkDependencyCount([]model.NewJob{job}); err != nil {
			return nil, err
		}
		var inserted []Inserted
		err := withOrigin(ctx, s, &model.Spec{Kind: job.Kind}, 1, func(ctx context.Context, origin model.Origin) (err error) {
			inserted, err = s.Publish(ctx, db, job, origin)
			return err
		})
		return inserted, err
	})
}

// Subscription makes a handler work the events that are published with its payload's kind, under
// this name. Its options override the publisher's, except that tags add up. Its jobs have the kind
// "kind/name", so a registry can hold several subscriptions to one type, and a plain handler
// beside them.
//
// A pool stores the subscription when it starts. It then collects events, even while no pool
// runs, until [Unsubscribe].
func Subscription(name string, opts ...InsertOption) HandlerOption {
	return func(h *handler) { h.subscribe = &subscriptionOption{name, opts} }
}

type subscriptionOption struct {
	name string
	opts []InsertOption
}

// Subscribe creates or changes a subscription without a pool, so that events are collected
// before their handler is deployed, or for a SQL worker. It does not know the payload's type, so
// without [OnQueue] its queue is "default".
func Subscribe(ctx context.Context, db DB, kind, name string, opts ...InsertOption) error {
	return command(ctx, db, "subscribe", func(s store.Schema, db store.DB) error {
		sub, _, err := newSubscription(kind, name, defaultQueue, opts)
		if err != nil {
			return err
		}
		return s.Subscribe(ctx, db, sub)
	})
}

// Unsubscribe removes a subscription; an unknown one is [ErrNotFound]. The jobs that it already
// has stay. A pool that still has it stores it again at its next start.
func Unsubscribe(ctx context.Context, db DB, kind, name string) error {
	return command(ctx, db, fmt.Sprintf("unsubscribe %.80q from %.80q", name, kind), func(s store.Schema, db store.DB) error {
		if !model.Storable(kind) || !model.Storable(name) {
			return ErrNotFound
		}
		existed, err := s.Unsubscribe(ctx, db, kind, name)
		if err == nil && !existed {
			return ErrNotFound
		}
		return err
	})
}

// SubscriptionInfo describes a stored subscription.
type SubscriptionInfo struct {
	// Kind is that of the events, and JobKind that of the jobs which the subscription gets.
	Kind      string    `json:"kind"`
	Name      string    `json:"name"`
	JobKind   string    `json:"job_kind"`
	Queue     string    `json:"queue"`
	CreatedAt time.Time `json:"created_at"`
	// Backlog is how many of its jobs are ready, scheduled or retrying. Where they are many, it is
	// an estimate, as in [Stats].
	Backlog int64 `json:"backlog"`
}

// Subscriptions lists the stored subscriptions, by kind and then by name.
func Subscriptions(ctx context.Context, db DB) ([]SubscriptionInfo, error) {
	return query(ctx, db, "list subscriptions", func(s store.Schema, db store.DB) ([]SubscriptionInfo, error) {
		return store.Subscriptions[SubscriptionInfo](ctx, s, db)
	})
}

// newSubscription checks a subscription, and also returns its queue.
func newSubscription(kind, name, typeQueue string, opts []InsertOption) (model.Subscription, string, error) {
	sub := model.Subscription{Kind: kind, Name: name}
	o := insertOptions{queue: typeQueue, maxAttempts: defaultMaxAttempts}
	o.apply(opts)
	spec := o.spec(kind)
	var (
		p   problems
		err error
	)
	spec.OnFailure, err = new(preparer).prepareFollowUp(o.onFailure)
	p.add(errors.Join(err, o.check(), checkTemplate(&spec), model.CheckName("kind", kind, maxName),
		model.CheckName("subscription's name", name, maxName)))
	if len(sub.JobKind()) > maxName {
		p.addf("a kind and a subscription's name can have %d bytes together, not %d", maxName-1, len(kind)+len(name))
	}
	if strings.Contains(name, "/") {
		p.addf("the subscription's name %.80q holds a slash", name)
	}

	sub.Options = o.overrides(spec)
	return sub, o.queue, errors.Join(p...)
}

// overrides returns, as JSON, the fields of spec that the options have set. Only those may replace the publisher's choice.
func (o *insertOptions) overrides(spec model.Spec) json.RawMessage {
	var fields map[string]json.RawMessage
	data, _ := json.Marshal(spec) // a spec always encodes, and decodes as an object
	_ = json.Unmarshal(data, &fields)

	// A spec's JSON has these fields even if no option set them.
	delete(fields, "kind")
	if !o.hasPriority {
		delete(fields, "priority")
	}
	if !o.hasMaxAttempts {
		delete(fields, "max_attempts")
	}

	// It lacks these if they are zero, even if an option set them so.
	if spec.Delay == 0 && (o.hasDueTime || spec.KeyMode == model.KeyDebounce) {
		fields["delay"] = json.RawMessage(`0`)
	}
	if o.hasGroup && o.group == "" {
		fields["group"] = json.RawMessage(`""`)
	}
	data, _ = json.Marshal(fields)
	return data
}
