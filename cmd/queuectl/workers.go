package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
)

// workers is the result of the command of that name.
type workers struct {
	Pools      []queue.PoolInfo      `json:"pools"`
	SQLWorkers []queue.SQLWorkerInfo `json:"sql_workers"`
}

func (a *app) workersCommand() *cobra.Command {
	return &cobra.Command{
		Use: "workers", Short: "List the running pools and SQL workers", Args: cobra.NoArgs,
		RunE: a.connected(func(ctx context.Context, db database, _ []string) (err error) {
			var w workers
			if w.Pools, err = queue.Pools(ctx, db.DB); err != nil {
				return err
			}
			if w.SQLWorkers, err = queue.SQLWorkers(ctx, db.DB); err != nil {
				return err
			}
			return a.print(w, w.print)
		}),
	}
}

func (w workers) print(p *page) {
	if len(w.Pools)+len(w.SQLWorkers) == 0 {
		p.line("No pool or SQL worker is running.")
		return
	}
	rows := [][]string{{"TYPE", "NAME", "QUEUES", "RUNNING", "SEEN", "KINDS"}}
	for _, pool := range w.Pools {
		var queues []string
		for _, name := range slices.Sorted(maps.Keys(pool.Queues)) {
			queues = append(queues, fmt.Sprintf("%s (%d)", name, pool.Queues[name]))
		}
		rows = append(rows, []string{
			"pool", pool.Process, strings.Join(queues, ", "), fmt.Sprint(pool.Running), relative(pool.SeenAt), shorten(strings.Join(pool.Kinds, ", "), 60),
		})
	}
	for _, worker := range w.SQLWorkers {
		rows = append(rows, []string{"sql", worker.Name, worker.Queue, "-", relative(worker.SeenAt), cmp.Or(shorten(strings.Join(worker.Kinds, ", "), 60), "(any)")})
	}
	p.table(rows)
}
