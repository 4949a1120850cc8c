package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/queue/queue"
)

const fieldNames = "kind, payload, queue, group, priority, max_attempts, delay, run_at, expires, unique_key, unique_for, debounce, " +
	"max_wait, tags, after, after_end, before"

// jobSpec is one line of input. A field that is absent or null is nil.
type jobSpec struct {
	payload                      json.RawMessage
	kind, queue, group, key      *name
	priority, maxAttempts        *int
	delay, expires               *duration
	uniqueFor, debounce, maxWait *duration
	runAt                        *timestamp
	tags                         []name
	after, afterEnd              []int64
	before                       *int64
}

// field returns where to decode the named field, and what it must be.
func (s *jobSpec) field(key string) (into any, want string) {
	const text, whole, period = "a string", "a whole number", `a string such as "90s"`
	switch key {
	case "kind":
		return &s.kind, text
	case "payload":
		return &s.payload, "JSON"
	case "queue":
		return &s.queue, text
	case "group":
		return &s.group, text
	case "priority":
		return &s.priority, whole
	case "max_attempts":
		return &s.maxAttempts, whole
	case "delay":
		return &s.delay, period
	case "run_at":
		return &s.runAt, text
	case "expires":
		return &s.expires, period
	case "unique_key":
		return &s.key, text
	case "unique_for":
		return &s.uniqueFor, period
	case "debounce":
		return &s.debounce, period
	case "max_wait":
		return &s.maxWait, period
	case "tags":
		return &s.tags, "a list of strings"
	case "after":
		return &s.after, "a list of ids"
	case "after_end":
		return &s.afterEnd, "a list of ids"
	case "before":
		return &s.before, "an id"
	}
	return nil, ""
}

func parseJob(line []byte) (queue.Payload, error) {
	var s jobSpec
	err := s.decode(line)
	if _, bad := errors.AsType[*json.SyntaxError](err); bad {
		return nil, fmt.Errorf("it is not valid JSON: %w", err)
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errors.New("it ends inside the job; each job must be on one line (jq -c does that)")
	case err != nil:
		return nil, err
	}
	if err := s.check(); err != nil {
		return nil, err
	}
	return queue.With(queue.Raw(string(*s.kind), s.payload), s.options()...), nil
}

// decode goes key by key, because decoding into a struct would let a repeated key win silently.
func (s *jobSpec) decode(line []byte) error {
	dec := json.NewDecoder(bytes.NewReader(line))
	if open, _ := dec.Token(); open == json.Delim('[') {
		return errors.New("it starts a JSON array; give one job a line (jq -c '.[]' does that)")
	} else if open != json.Delim('{') {
		return fmt.Errorf(`it must be an object such as {"kind":"email","payload":{}}, not %.30q`, bytes.TrimSpace(line))
	}
	var seen []string
	for dec.More() {
		token, err := dec.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		into, want := s.field(key)
		if into == nil {
			return fmt.Errorf("unknown field %.40q; the fields are %s", key, fieldNames)
		}
		if slices.Contains(seen, key) {
			return fmt.Errorf("%q is given twice", key)
		}
		seen = append(seen, key)
		err = dec.Decode(into)
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return fmt.Errorf("%q must be %s, not a JSON %.40s", key, want, wrong.Value)
		} else if err != nil {
			return fmt.Errorf("%q: %w", key, err)
		}
	}
	if _, err := dec.Token(); err != nil {
		return err
	}
	if rest := bytes.TrimSpace(line[dec.InputOffset():]); len(rest) > 0 {
		return fmt.Errorf("%.30q follows the job; give one a line, ended by LF or CRLF", rest)
	}
	return nil
}

// check refuses the combinations in which one option would silently undo another.
func (s *jobSpec) check() error {
	switch {
	case s.kind == nil:
		return errors.New(`"kind" is missing`)
	case s.payload == nil:
		return errors.New(`"payload" is missing; for a job without data, give {}`)
	case s.delay != nil && s.runAt != nil, s.debounce != nil && (s.delay != nil || s.runAt != nil):
		return errors.New(`give only one of "delay", "run_at" and "debounce"`)
	case s.uniqueFor != nil && s.debounce != nil:
		return errors.New(`give "unique_for" or "debounce", not both`)
	case s.key == nil && (s.uniqueFor != nil || s.debounce != nil):
		return errors.New(`"unique_for" and "debounce" need a "unique_key"`)
	case s.maxWait != nil && s.debounce == nil:
		return errors.New(`"max_wait" needs "debounce"`)
	}
	return nil
}

func (s *jobSpec) options() []queue.InsertOption {
	opts := slices.Concat(
		option(s.queue, func(n name) queue.InsertOption { return queue.OnQueue(string(n)) }),
		option(s.group, func(n name) queue.InsertOption { return queue.Group(string(n)) }),
		option(s.priority, queue.Priority),
		option(s.maxAttempts, queue.MaxAttempts),
		option(s.delay, func(d duration) queue.InsertOption { return queue.Delay(time.Duration(d)) }),
		option(s.runAt, func(t timestamp) queue.InsertOption { return queue.RunAt(time.Time(t)) }),
		option(s.expires, func(d duration) queue.InsertOption { return queue.Expires(time.Duration(d)) }),
		option(s.maxWait, func(d duration) queue.InsertOption { return queue.MaxWait(time.Duration(d)) }),
		option(s.before, queue.Before),
	)
	for _, tag := range s.tags {
		opts = append(opts, queue.Tag(string(tag)))
	}
	if s.after != nil {
		opts = append(opts, queue.After(s.after...))
	}
	if s.afterEnd != nil {
		opts = append(opts, queue.AfterEnd(s.afterEnd...))
	}
	switch {
	case s.debounce != nil:
		return append(opts, queue.Debounce(string(*s.key), time.Duration(*s.debounce)))
	case s.uniqueFor != nil:
		return append(opts, queue.UniqueFor(string(*s.key), time.Duration(*s.uniqueFor)))
	case s.key != nil:
		return append(opts, queue.Unique(string(*s.key)))
	}
	return opts
}

func option[T any](value *T, build func(T) queue.InsertOption) []queue.InsertOption {
	if value == nil {
		return nil
	}
	return []queue.InsertOption{build(*value)}
}

// name is a string that refuses U+FFFD, which encoding/json silently puts for half
// of a surrogate pair, so that two different keys cannot become one.
type name string

func (n *name) UnmarshalText(text []byte) error {
	if *n = name(text); strings.ContainsRune(string(*n), utf8.RuneError) {
		return errors.New(`it holds \ufffd or half of a surrogate pair`)
	}
	return nil
}

// timestamp is an ISO 8601 time, whose zone is never guessed.
type timestamp time.Time

func (t *timestamp) UnmarshalText(text []byte) error {
	// Python, strftime and psql write a space for the T, or a shorter offset.
	for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
		if parsed, err := time.Parse("2006-01-02T15:04:05"+zone, strings.Replace(string(text), " ", "T", 1)); err == nil {
			*t = timestamp(parsed)
			return nil
		}
	}
	return fmt.Errorf("%.40q is not a time with a zone, such as 2030-01-31T09:00:00Z or 2030-01-31T09:00:00+01:00", text)
}
