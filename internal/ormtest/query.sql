-- name: CreatePurchase :exec
insert into purchases (item) values ($1);
