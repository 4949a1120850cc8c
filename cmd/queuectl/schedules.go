package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
)

func (a *app) schedulesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "schedules", Short: "List schedules, with their last jobs and next runs", Args: cobra.NoArgs,
		RunE: a.connected(func(ctx context.Context, db database, _ []string) error {
			schedules, err := queue.Schedules(ctx, db.DB)
			if err != nil {
				return err
			}
			return a.print(append([]queue.ScheduleInfo{}, schedules...), func(p *page) { printSchedules(p, schedules) }) // [], not null
		}),
	}
	cmd.AddCommand(&cobra.Command{
		Use: "run NAME", Short: "Insert a schedule's job now; its next tick stays as it is", Args: cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(scheduleNames), RunE: a.connected(a.runSchedule),
	})
	return cmd
}

func (a *app) runSchedule(ctx context.Context, db database, args []string) error {
	job, err := queue.RunSchedule(ctx, db.DB, args[0])
	if err != nil {
		return err
	}
	result := struct {
		ID        int64 `json:"id"`
		Duplicate bool  `json:"duplicate"`
	}(job)
	return a.print(result, func(p *page) {
		if job.Duplicate {
			p.line("Inserted nothing, because job %d has the same unique key.", job.ID)
		} else {
			p.line("Inserted job %d.", job.ID)
		}
	})
}

func printSchedules(p *page, schedules []queue.ScheduleInfo) {
	if len(schedules) == 0 {
		p.line("No schedules. Declare them in a pool's Config.Schedules, or store one with queue.SetSchedule.")
		return
	}
	rows := [][]string{{"NAME", "CRON", "ZONE", "KIND", "QUEUE", "LAST TICK", "LAST JOB", "NEXT"}}
	for _, s := range schedules {
		last, next := "never", moment(s.NextTick)
		if !s.LastTick.IsZero() {
			last = relative(s.LastTick)
		}
		job := "-"
		if s.LastJobState != "" {
			job = fmt.Sprintf("%d (%s)", s.LastJobID, s.LastJobState)
		}
		if !s.Active {
			next = "none: no running pool declares it"
		}
		rows = append(rows, []string{s.Name, s.Cron, cmp.Or(s.Location, "UTC"), s.Kind, s.Queue, last, job, next})
	}
	p.table(rows)
}
