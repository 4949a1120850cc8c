// Package dashboard serves web pages for seeing and steering a queue.
//
// The handler is self-contained: its assets are embedded, and it loads nothing from
// elsewhere. It tells its pages apart by the query and ignores the path, so it works
// under any prefix, with or without [http.StripPrefix] or a proxy that rewrites paths.
//
// Payloads and errors are shown only as text, under a strict content security
// policy. Changes are POSTs, which [http.CrossOriginProtection] refuses from other sites.
package dashboard

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/queue/queue"
)

// Access is what a request may do. The zero value is [Deny], and so is any value
// that is not listed here.
type Access int

// The levels of access.
const (
	Deny        Access = iota // nothing: the answer is 403
	AskPassword               // nothing, but a browser asks for a password, for [http.Request.BasicAuth]
	View                      // see every page, payloads included
	Steer                     // also change jobs, queues and limits, and run schedules
)

// Config configures a dashboard. Only Authorize is required.
type Config struct {
	// Authorize decides what each request may do. To send people to a login page,
	// put your own middleware in front.
	Authorize func(*http.Request) Access
	// ReadOnly lowers Steer to View for everyone.
	ReadOnly bool
	// Title names this installation, such as "Production". The default is "Queue".
	Title string
	// Logger is told of changes and errors, with the request's context. The default
	// is [slog.Default].
	Logger *slog.Logger
}

// New returns a dashboard for db, which must be safe for concurrent use: a pool,
// not a connection or a transaction. For another schema, pass [queue.InSchema].
//
// It fails if db or Config.Authorize is nil, and does not touch the database.
// The handler reads only while someone is looking. Viewers share the costly reads,
// which are repeated less often the longer they take, so counts can be 30 s old.
func New(db queue.DB, config Config) (http.Handler, error) {
	var problems []error
	if db == nil {
		problems = append(problems, errors.New("dashboard: the DB is nil"))
	}
	if config.Authorize == nil {
		problems = append(problems, errors.New("dashboard: Config.Authorize is nil; the pages show payloads and "+
			"can delete jobs, so it must decide who may enter"))
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	config.Title = cmp.Or(config.Title, "Queue")
	config.Logger = cmp.Or(config.Logger, slog.Default())
	d := &dashboard{Config: config, db: db}
	d.reads = newReads(db)
	var err error
	if d.templates, err = parseTemplates(d.now); err != nil {
		return nil, fmt.Errorf("dashboard: %w", err)
	}
	return http.NewCrossOriginProtection().Handler(d), nil
}
