// Package riverimport moves River's unfinished jobs into the queue, within one database.
//
// A job is deleted from River in the transaction that inserts it here, under the row lock that
// River's workers also take. It is therefore in exactly one of the two at any time.
package riverimport

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue/internal/store"
)

var (
	//go:embed list_jobs.sql
	listJobsSQL string
	//go:embed move.sql
	moveSQL string
)

// One statement moves at most this many jobs, and about this many bytes.
const chunkJobs, chunkBytes = 500, 16 << 20

// ErrNoRiver means that the database has no River tables that can be imported.
var ErrNoRiver = errors.New("cannot find River")

// Options says which jobs to move.
type Options struct {
	RiverSchema   string   // "" finds River on the search path
	Queues, Kinds []string // nil for all
	DryRun        bool
}

// Report says what an import did, or in a dry run what it would do.
type Report struct {
	DryRun bool    `json:"dry_run"`
	Moved  []Moved `json:"moved"`
	// Left are the jobs that stay in River, apart from its completed and cancelled ones.
	Left []Note `json:"left"`
	// NotCarried are the jobs that moved without something that they had.
	NotCarried []Note `json:"not_carried"`
}

// Moved counts the moved jobs of one queue and kind.
type Moved struct {
	Queue string `json:"queue"`
	Kind  string `json:"kind"`
	Jobs  int    `json:"jobs"`
}

// Note is something that holds for a number of jobs, with River's ids of the first five.
type Note struct {
	Reason   string  `json:"reason"`
	Jobs     int     `json:"jobs"`
	RiverIDs []int64 `json:"river_ids"`
}

// riverJob is a row of list_jobs.sql.
type riverJob struct {
	ID          int64
	Queue, Kind string
	Bytes       int64
	Obstacle    string   // why it must stay in River, or ""
	Losses      []string // what it would move without
}

// Run moves the jobs in one transaction. A dry run only reads, and locks nothing.
func Run(ctx context.Context, db *pgxpool.Pool, schema store.Schema, opts Options) (report Report, err error) {
	txOptions := pgx.TxOptions{IsoLevel: pgx.ReadCommitted}
	if opts.DryRun {
		txOptions.AccessMode = pgx.ReadOnly
	}
	err = pgx.BeginTxFunc(ctx, db, txOptions, func(tx pgx.Tx) error {
		if err := schema.Check(ctx, tx); err != nil {
			return err
		}
		river, err := findRiver(ctx, tx, opts.RiverSchema)
		if err != nil {
			return err
		}
		im := importer{tx, opts, strings.NewReplacer("@river.", river+".", "@.", pgx.Identifier{schema.Name}.Sanitize()+".")}
		report, err = im.run(ctx)
		return err
	})
	return report, err
}

// findRiver returns the quoted name of River's schema.
func findRiver(ctx context.Context, tx pgx.Tx, name string) (schema string, err error) {
	table, place := "river_job", "on the search path"
	if name != "" {
		table, place = pgx.Identifier{name, table}.Sanitize(), fmt.Sprintf("in the schema %q", name)
	}
	var recent bool
	err = tx.QueryRow(ctx, `
		select relnamespace::regnamespace::text, exists (select from pg_attribute where attrelid = c.oid and attname = 'unique_key')
		from pg_class c where oid = to_regclass($1)`, table).Scan(&schema, &recent)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return "", fmt.Errorf("%w: there is no table river_job %s", ErrNoRiver, place)
	case err == nil && !recent:
		return "", errors.New("the tables of River are older than its migration 5; run river migrate-up first")
	}
	return schema, err
}

type importer struct {
	tx      pgx.Tx
	opts    Options
	schemas *strings.Replacer
}

func (im importer) run(ctx context.Context) (Report, error) {
	if im.opts.DryRun {
		jobs, err := im.listJobs(ctx, false)
		return summarize(true, where(jobs, movable), where(jobs, func(job riverJob) bool { return !movable(job) })), err
	}
	moved, err := im.listJobs(ctx, true)
	if err != nil {
		return Report{}, err
	}
	if err := im.move(ctx, moved); err != nil {
		return Report{}, err
	}
	left, err := im.listJobs(ctx, false)
	return summarize(false, moved, left), err
}

func movable(job riverJob) bool { return job.Obstacle == "" }

func where(jobs []riverJob, keep func(riverJob) bool) []riverJob {
	return slices.DeleteFunc(slices.Clone(jobs), func(job riverJob) bool { return !keep(job) })
}

// listJobs lists River's jobs, oldest first. With lock, it lists only those that can move, and locks
// them. It skips rows that River has locked, so the two never deadlock.
func (im importer) listJobs(ctx context.Context, lock bool) ([]riverJob, error) {
	statement := listJobsSQL + " order by r.id"
	if lock {
		statement = listJobsSQL + " and obstacle = '' order by r.id for update of r skip locked"
	}
	rows, _ := im.tx.Query(ctx, im.schemas.Replace(statement), im.opts.Queues, im.opts.Kinds) // CollectRows returns the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[riverJob])
}

func (im importer) move(ctx context.Context, jobs []riverJob) error {
	for len(jobs) > 0 {
		var ids []int64
		for bytes := int64(0); len(jobs) > 0 && len(ids) < chunkJobs && bytes < chunkBytes; jobs = jobs[1:] {
			ids, bytes = append(ids, jobs[0].ID), bytes+jobs[0].Bytes
		}
		var inserted int
		if err := im.tx.QueryRow(ctx, im.schemas.Replace(moveSQL), ids).Scan(&inserted); err != nil {
			return err
		}
		if inserted != len(ids) {
			return fmt.Errorf("only %d of %d jobs could be deleted from River and inserted, so none was moved", inserted, len(ids))
		}
	}
	return nil
}

func summarize(dryRun bool, moved, left []riverJob) Report {
	report := Report{DryRun: dryRun, Moved: []Moved{}, Left: []Note{}, NotCarried: []Note{}}
	counts := map[[2]string]int{}
	for _, job := range moved {
		counts[[2]string{job.Queue, job.Kind}]++
		for _, loss := range job.Losses {
			report.NotCarried = addNote(report.NotCarried, loss, job.ID)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(counts), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		report.Moved = append(report.Moved, Moved{key[0], key[1], counts[key]})
	}
	for _, job := range left {
		report.Left = addNote(report.Left, cmp.Or(job.Obstacle, "River inserted or locked it during the import; import again"), job.ID)
	}
	return report
}

func addNote(notes []Note, reason string, id int64) []Note {
	i := slices.IndexFunc(notes, func(note Note) bool { return note.Reason == reason })
	if i < 0 {
		i, notes = len(notes), append(notes, Note{Reason: reason})
	}
	if notes[i].Jobs++; len(notes[i].RiverIDs) < 5 {
		notes[i].RiverIDs = append(notes[i].RiverIDs, id)
	}
	return notes
}
