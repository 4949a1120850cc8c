package dashboard

import (
	"context"

	"github.com/queue/queue"
)

type failuresData struct {
	Groups  []failureRow
	Partial bool
}

type failureRow struct {
	queue.FailureGroup
	Selection selection
	Actions   []action
}

func (d *dashboard) failures(ctx context.Context, _ request) (view, error) {
	groups, age, err := d.reads.failures.get(ctx)
	var data failuresData
	for _, g := range groups {
		s := selection{State: g.State, Kind: g.Kind, Error: g.Error, ByError: true}
		data.Groups = append(data.Groups, failureRow{g, s, actionsFor(g.State)})
		data.Partial = data.Partial || g.Partial
	}
	return view{Heading: "Failures", Section: "failures", Refresh: live, Age: age, Data: data}, err
}

type poolRow struct {
	queue.PoolInfo
	Workers int
}

type poolsData struct {
	Pools      []poolRow
	SQLWorkers []queue.SQLWorkerInfo
}

func (d *dashboard) pools(ctx context.Context, _ request) (view, error) {
	pools, age, err := d.reads.pools.get(ctx)
	if err != nil {
		return view{}, err
	}
	rows := make([]poolRow, len(pools))
	for i, p := range pools {
		rows[i].PoolInfo = p
		for _, n := range p.Queues {
			rows[i].Workers += n
		}
	}
	workers, workersAge, err := d.reads.sqlWorkers.get(ctx)
	return view{Heading: "Pools", Section: "pools", Refresh: live, Age: max(age, workersAge), Data: poolsData{rows, workers}}, err
}

func (d *dashboard) subscriptions(ctx context.Context, _ request) (view, error) {
	subscriptions, age, err := d.reads.subscriptions.get(ctx)
	return view{Heading: "Subscriptions", Section: "subscriptions", Refresh: live, Age: age, Data: subscriptions}, err
}

func (d *dashboard) schedules(ctx context.Context, _ request) (view, error) {
	schedules, age, err := d.reads.schedules.get(ctx)
	return view{Heading: "Schedules", Section: "schedules", Refresh: live, Age: age, Data: schedules}, err
}
