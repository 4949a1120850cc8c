package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/model"
)

// SaveSteps carries out the requests of any number of attempts, and answers them in order.
func (s Schema) SaveSteps(ctx context.Context, db DB, requests []*model.StepRequest) ([]model.StepReply, error) {
	values := make([]string, len(requests))
	for i, r := range requests {
		values[i] = r.Value
	}
	return document[[]model.StepReply](ctx, s, db, `select @._save_steps($1::text::jsonb, $2)::text`, toJSON(requests), values)
}

// BeginStep marks a step's transaction for StepCommitted, and returns the StepTx's LastJob.
func (s Schema) BeginStep(ctx context.Context, tx DB, owner int64) (int64, error) {
	return value[int64](ctx, s, tx, `select @._begin_step($1)`, owner)
}

// CommitStep is CommitAttempt for a transaction that stores a step instead of completing its job.
func (s Schema) CommitStep(ctx context.Context, conn *pgx.Conn, t *model.StepTx, liftTimeout bool) error {
	return s.commitAfter(ctx, conn, liftTimeout, `select @._save_step_in_tx($1, $2, $3, $4, $5)`,
		t.Attempt.JobID, t.Attempt.Token, t.Name, t.Value, t.LastJob)
}

// StepCommitted reports whether a step's transaction committed. If that is still open, it tells
// the server to end it, and returns nil.
func (s Schema) StepCommitted(ctx context.Context, db DB, t *model.StepTx) (*bool, error) {
	return value[*bool](ctx, s, db, `select @._step_committed($1, $2, $3, $4)`, t.Attempt.JobID, t.Name, t.Value, t.Owner)
}

// LoadSteps returns a job's steps, by name.
func (s Schema) LoadSteps(ctx context.Context, db DB, id int64) (map[string]model.StoredStep, error) {
	return document[map[string]model.StoredStep](ctx, s, db, `select @._load_steps($1)::text`, id)
}

// Signal sends a signal, and reports whether it was the first of its name.
func (s Schema) Signal(ctx context.Context, db DB, name, data string) (bool, error) {
	return value[bool](ctx, s, db, `select @._signal($1, $2) where @._require_utf8()`, name, data)
}
