package store

import (
	"fmt"

	"github.com/queue/queue/internal/conn"
)

// explain adds what to do to the errors of a missing or outdated schema.
func (s Schema) explain(err error) error {
	switch SQLState(err) {
	case "3F000", "42P01", "42883", "42703":
		return fmt.Errorf("%w: schema %q is missing or out of date; run queue.Migrate: %w", ErrVersion, s.Name, err)
	}
	return err
}

// SQLState is [conn.SQLState].
func SQLState(err error) string { return conn.SQLState(err) }
