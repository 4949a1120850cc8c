package dashboard

import (
	"context"
	"errors"
	"net/http"

	"github.com/queue/queue"
)

// refusal is an error that is the request's fault, worded for whoever sent it.
type refusal struct {
	status  int
	message string
}

func (r refusal) Error() string { return r.message }

// errUnreachable marks the failure of a request's first query. Nothing has been changed by then.
var errUnreachable = errors.New("the database is not answering")

type errorData struct {
	Message  string
	Detail   string // the error itself, folded away
	Findings []queue.Finding
}

// errorPage makes a page of an error.
func (d *dashboard) errorPage(r *http.Request, err error) view {
	if refused, ok := errors.AsType[refusal](err); ok {
		v := view{Heading: "That cannot be done", Data: errorData{Message: refused.message}, status: refused.status}
		if v.status == http.StatusNotFound {
			v.Heading = "Not found"
		}
		return v
	}
	if errors.Is(err, queue.ErrNotFound) {
		data := errorData{Message: "It may have been deleted, or have finished longer ago than jobs are kept."}
		return view{Heading: "No such job", Data: data, status: http.StatusNotFound}
	}
	d.Logger.ErrorContext(r.Context(), "dashboard: a request failed", "error", err)
	return d.outage(r, err)
}

// outage makes a page of the database's failure. Unless it answers a change, the page keeps trying.
func (d *dashboard) outage(r *http.Request, err error) view {
	v := view{Heading: "The database did not answer as expected", Refresh: live, status: http.StatusServiceUnavailable}
	data := errorData{Message: "Nothing can be said about the jobs until it does. This page keeps trying.", Detail: err.Error()}
	unreachable := errors.Is(err, errUnreachable)
	if unreachable || errors.Is(err, context.DeadlineExceeded) {
		v.Heading = "The database did not answer"
	} else if found, _, _ := d.reads.findings.get(r.Context()); len(found) > 0 && (found[0].Code == "schema" || found[0].Code == "no_access") {
		// A missing schema or grant has better advice than its error gives.
		v.Heading, data = "The queue cannot be read yet", errorData{Findings: found}
	}
	if r.Method == http.MethodPost {
		v.Refresh, data.Message = 0, "The change may or may not have been made. Look before you try again."
		if unreachable {
			data.Message = "Nothing was changed."
		}
	}
	v.Data = data
	return v
}
