package model

import "time"

// LeaseSpec describes a pool or a pull to the others.
type LeaseSpec struct {
	Process  string         `json:"process"`
	Queues   map[string]int `json:"queues"` // and how many workers each has
	Kinds    []string       `json:"kinds"`
	Duration time.Duration  `json:"duration"`
	// Retention is nil for a pull that leaves its queue's retention as it is.
	Retention *time.Duration `json:"retention"`
	Pull      bool           `json:"pull"`
	// Batches has the kinds whose jobs may be ready and yet be left to linger.
	Batches map[string]BatchRule `json:"batches,omitzero"`
}

// BatchRule says when a batch handler is called: once Size jobs are due, or one has been for Linger.
type BatchRule struct {
	Size   int           `json:"size"`
	Linger time.Duration `json:"linger"`
}

// Report is what a pool tells the database with each heartbeat.
type Report struct {
	// A Tally that may not have arrived is sent again under the same Number, and so counts once.
	Number int64
	Tally  Tally
	// WaitingKinds, if not nil, are kinds that the pool could not claim because all of
	// its MaxConns connections for handlers were busy.
	WaitingKinds []string
	MaxConns     int
}

// Heartbeat is the database's answer.
type Heartbeat struct {
	Alive bool `json:"alive"` // the lease was renewed
	// Reported says that the Report was stored, and that the fields below are set.
	Reported   bool    `json:"reported"`
	Cancelled  []int64 `json:"cancelled"`   // running jobs that someone has cancelled
	LeftBehind bool    `json:"left_behind"` // a migration has made the schema too new for this library
}

// Upkeep is what one round of upkeep found.
type Upkeep struct {
	Now       time.Time `json:"now"`
	Rescued   int       `json:"rescued"`
	More      bool      `json:"more"`      // a step reached its bound
	Overdue   bool      `json:"overdue"`   // jobs of this pool's queues are under an expired lease, and not yet rescued
	NextWake  time.Time `json:"next_wake"` // when the next sleep or wait for a signal ends
	Schedules struct {
		Adopt []string   `json:"adopt"`
		Due   []Schedule `json:"due"`
		Next  time.Time  `json:"next"`
	} `json:"schedules"`
}

// AnyQueue stands, among a pool's queues, for all that it does not name.
const AnyQueue = "*"
