create table if not exists users (name text primary key, hash text not null);
create table if not exists sessions (
    token text primary key default gen_random_uuid(), name text not null references users,
    expires timestamptz not null default now() + interval '1 day');
create table if not exists orders (
    id bigserial primary key, owner text not null references users, item text not null,
    count int not null, cents bigint not null, status text not null default 'placed');
create table if not exists outbox (id bigint primary key references orders);
