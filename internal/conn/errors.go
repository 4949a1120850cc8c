package conn

import (
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
)

// SQLState returns the code of an error that the server sent, or "".
func SQLState(err error) string {
	if err == nil {
		return ""
	}
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}

// IsLockTimeout reports whether a statement gave up waiting for someone's lock.
func IsLockTimeout(err error) bool { return SQLState(err) == "55P03" }

// IsBadData reports whether the server refused a value.
func IsBadData(err error) bool { return strings.HasPrefix(SQLState(err), "22") }

// IsAboutRows reports whether err may be the fault of one row in a batch,
// rather than of the connection or the server.
func IsAboutRows(err error) bool {
	code := SQLState(err)
	return code != "" && slices.Contains([]string{"22", "23", "54", "55", "P0"}, code[:2]) || code == "40P01"
}

// needsNewSession reports whether err suggests that, since the session began,
// its server has become read-only or its default isolation or timeouts have changed.
func needsNewSession(err error) bool {
	code := SQLState(err)
	return code == "25006" || code == "40001" || code == "57014" || code == "QU002"
}

// IsAboutSession reports whether err is the fault of the connection and not of
// the statement, which may therefore succeed on another one.
func IsAboutSession(err error) bool {
	return err != nil && (SQLState(err) == "" || IsOutage(err) || needsNewSession(err))
}

// IsOutage reports whether err says that the server cannot be reached just now.
func IsOutage(err error) bool {
	if code := SQLState(err); code != "" {
		return strings.HasPrefix(code, "08") && !IsRefusedLogin(err) || strings.HasPrefix(code, "57P") || code == "53300"
	}
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, driver.ErrBadConn)
}

// poolerRefusal matches the messages with which PgBouncer refuses a login, or passes on
// the server's refusal. It gives them the code 08P01, as it does its reports of outages.
var poolerRefusal = regexp.MustCompile(`authentication failed|no such (user|database)|login rejected|SSL required|` +
	`unsupported startup parameter|wrong password type|(role|database) ".*" does not exist|permission denied for database|` +
	`is not permitted to log in|pg_hba\.conf`)

// IsRefusedLogin reports whether err is a refusal that waiting cannot mend: wrong
// credentials, a database that does not exist, a missing privilege, or an unfit encoding.
func IsRefusedLogin(err error) bool {
	code := SQLState(err)
	return strings.HasPrefix(code, "28") || code == "3D000" || code == "42501" ||
		code == "08P01" && poolerRefusal.MatchString(err.Error()) || errors.Is(err, errEncoding)
}
