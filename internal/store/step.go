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

// CommitStep is CommitAttempt for a transaction that stores a step instead of completing its job.
func (s Schema) CommitStep(ctx context.Context, conn *pgx.Conn, r *model.StepRequest, liftTimeout bool) error {
	return s.commitAfter(ctx, conn, liftTimeout, `select @._save_step_in_tx($1, $2, $3, $4)`, r.Job, r.Token, r.Name, r.Value)
}

// LoadSteps returns a job's steps, by name.
func (s Schema) LoadSteps(ctx context.Context, db DB, id int64) (map[string]model.StoredStep, error) {
	return document[map[string]model.StoredStep](ctx, s, db, `select @._load_steps($1)::text`, id)
}

// Signal sends a signal, unless one of that name has been sent.
func (s Schema) Signal(ctx context.Context, db DB, name, value string) error {
	return s.exec(ctx, db, `select @._signal($1, $2) where @._require_utf8()`, name, value)
}
