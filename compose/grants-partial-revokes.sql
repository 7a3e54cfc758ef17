-- In place of grants.sql on a server with partial_revokes=ON, where a pattern in a grant matches nothing. JobDBs have
-- new names all the time, so the rights are global, and are taken back from each database that is not Centrifuge's.
GRANT CREATE, DROP, INSERT, SELECT ON *.* TO 'centrifuge'@'%';
REVOKE CREATE, DROP, INSERT, SELECT ON mysql.* FROM 'centrifuge'@'%';
REVOKE CREATE, DROP, INSERT, SELECT ON sys.* FROM 'centrifuge'@'%';
-- Add a line like these for each other database on the server.
