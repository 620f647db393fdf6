"""What every check answers with: findings, their causes, and the report that holds them."""
